"""Runs a page's Python and SQL samples in order, in one namespace, as a reader would."""

import ast
import inspect
import json
import re
import textwrap
from contextlib import AsyncExitStack
from datetime import timedelta

import stepwell.agents
from stepwell import App
from stepwell.agents import Reply, ToolCall
from tests.manual.pages import ROOT, links, samples

PUBLIC = {
    name: getattr(package, name)
    for package in (stepwell, stepwell.agents)
    for name in package.__all__
}


def samples_to_run(page):
    """All but those quoted from an example that the page links to. Examples have their tests."""
    examples = [
        path.read_text()
        for path, _ in links(page)
        if path.suffix == ".py" and path.is_relative_to(ROOT / "examples")
    ]
    return [
        sample
        for sample in samples(page, "python", "sql")
        if not any(_is_quoted(sample.code, example) for example in examples)
    ]


def _is_quoted(code, source):
    return all(
        any(f"\n{textwrap.indent(part, ' ' * depth)}\n" in source for depth in (0, 4, 8))
        for part in re.split(r"\n\n+", code.strip())
    )


def obey(messages):
    """A model that answers "call TOOL JSON" with that call, and repeats anything else."""
    last = messages[-1]
    if last.role == "user" and last.text.startswith("call "):
        _, tool, arguments = last.text.split(" ", 2)
        return Reply(tool_calls=[ToolCall(tool, json.loads(arguments))])
    return last.text


class Reader:
    """The page's names are its attributes. Whenever a sample awaits, a node serves its `app`."""

    def __init__(self, page, sql):
        self.sql = sql
        self.script = obey
        self.unread = samples_to_run(page)
        self.uncalled = set()
        self._page = page
        self._names = PUBLIC | {"app": App(), "timedelta": timedelta, "__name__": page.stem}
        self._names["_called"] = self.uncalled.discard
        self._node = AsyncExitStack()
        self._served = None

    def __getattr__(self, name):
        return self._names[name]

    def given(self, *definitions, **names):
        """Supply what the page takes for granted."""
        self._names |= {each.__name__: each for each in definitions} | names

    async def read(self, stop_at=None):
        """Run the samples that are left, or those before the heading `stop_at`."""
        while self.unread and self.unread[0].heading != stop_at:
            sample = self.unread.pop(0)
            if sample.language == "sql":
                self.sql(sample.code)
            else:
                await self._run(ast.parse("\n" * (sample.line - 1) + sample.code))

    async def serve(self):
        """Have a node run, with all the workers that are defined so far."""
        wanted = (self.app, set(self.app._core.registry.names))
        if wanted != self._served:
            await self.close()
            await self._node.enter_async_context(self.app.running())
            self._served = wanted

    async def ending_of(self, new):
        await self.serve()
        return await self.app.jobs.wait((await self.app.enqueue(new)).id, timeout=30)

    async def answer_to(self, agent, text, **options):
        await self.serve()
        return (await (await agent.start(text, **options)).result(timeout=30)).output

    async def close(self):
        await self._node.aclose()

    async def _run(self, tree):
        self._watch_functions(tree)
        for statement in tree.body:
            module = ast.Module([statement], [])
            code = compile(module, self._page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if code.co_flags & inspect.CO_COROUTINE:
                await self.serve()
                await eval(code, self._names)
            else:
                exec(code, self._names)

    def _watch_functions(self, tree):
        """Defining a function says little of its body, so each reports that it has been called."""
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self.uncalled.add(label := f"{node.name}, line {node.lineno}")
                (report,) = ast.parse("\n" * (node.lineno - 1) + f"_called({label!r})").body
                node.body.insert(0 if ast.get_docstring(node) is None else 1, report)
