"""Runs one Pydantic AI agent plainly and through stepwell, and records what can be seen of each."""

import asyncio
import itertools
import json
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import pytest
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ToolApproved, ToolDenied
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_core import to_jsonable_python

from stepwell.agents import Message, RunFailed
from stepwell.pydantic_ai import durable
from stepwell.pydantic_ai.models.history import content_of

_OF_ONE_RUN = {
    "timestamp",
    "request_timestamp",
    "duration",
    "run_id",
    "conversation_id",
    "content_file_digests",
}
_NAMES = (f"agent{number}" for number in itertools.count())


def call(name, /, **arguments):
    return (name, arguments)


@dataclass
class Seen:
    """An agent's tools and hooks note what they do in `log`."""

    script: list
    """The model's replies. Each is text, a response, or a list of texts, calls and parts."""
    requests: list = field(default_factory=list)
    log: list = field(default_factory=list)
    outcomes: list = field(default_factory=list)

    @property
    def model(self):
        return FunctionModel(self._reply, model_name="scripted")

    def agent(self, **settings):
        """An agent with the scripted model, and a tool that notes its call."""

        async def look(n: int) -> str:
            self.log.append(f"looked at {n}")
            return f"found {n}"

        return Agent(self.model, tools=[look, *settings.pop("tools", ())], **settings)

    def note(self, entry, result=None):
        self.log.append(entry)
        return result

    async def _reply(self, messages, info):
        number = len(self.requests)
        sent = ModelMessagesTypeAdapter.dump_python(messages, mode="json")
        for message, dumped in zip(messages, sent, strict=True):
            for part, fields in zip(message.parts, dumped["parts"], strict=True):
                if isinstance(part, ToolReturnPart):
                    fields["content"] = _as_shown(part)
        parameters = to_jsonable_python(info.model_request_parameters, fallback=repr)
        self.requests.append(_timeless([sent, info.model_settings, parameters]))
        reply = self.script[min(number, len(self.script) - 1)]
        if isinstance(reply, Exception):
            raise reply
        if callable(reply):
            return reply()
        items = reply if isinstance(reply, list) else [reply]
        return ModelResponse([_part(item, f"c{number}_{at}") for at, item in enumerate(items)])


def response(*parts, **fields):
    """A reply of the script that has more to it than its parts."""
    return lambda: ModelResponse([_part(each, f"c{at}") for at, each in enumerate(parts)], **fields)


def _part(item, call_id):
    if isinstance(item, tuple):
        name, arguments = item
        return ToolCallPart(
            name, arguments if isinstance(arguments, str) else {**arguments}, call_id
        )
    return TextPart(item) if isinstance(item, str) else deepcopy(item)


def _as_shown(part):
    """A tool's result in each of the forms that providers are sent."""
    items = part.content_items(mode="str")
    return to_jsonable_python(
        [part.model_response_str(), part.model_response_object(), items], bytes_mode="base64"
    )


def _timeless(value):
    if value == {"__pydantic_ai__": {}}:  # What is left of the mark on a run that was resumed.
        return None
    if isinstance(value, str) and value.startswith("<capability:"):
        return "a random id"
    if isinstance(value, dict):
        return {key: _timeless(item) for key, item in value.items() if key not in _OF_ONE_RUN}
    return [_timeless(item) for item in value] if isinstance(value, list) else value


@dataclass
class Case:
    """`make` takes a `Seen` and gives the agent.

    `decide` takes a tool's name and arguments. It gives True, a reason to deny, or new arguments.
    With `resumes`, the plain run stops for those decisions, and is started again with them.

    So that no case passes idly, the plain run's last outcome must be `gives`, or for a failure
    contain `fails`, and each text of `shows` must be in its requests or its log.
    """

    make: Any
    script: list
    prompts: tuple = ("Hello",)
    decide: Any = None
    context: Any = None
    deps: Any = None
    usage_limits: Any = None
    attachments: tuple = ()
    resumes: bool = False
    in_order: bool = True
    gives: Any = "Done."
    fails: str | None = None
    shows: tuple = ()

    async def plainly(self):
        seen, history = Seen(self.script), None
        agent = self.make(seen)
        deps = self.deps(self.context) if self.deps else self.context
        given = {
            "deps": await deps if asyncio.iscoroutine(deps) else deps,
            "usage_limits": self.usage_limits,
        }
        if self.decide and not self.resumes:
            given["capabilities"] = [HandleDeferredToolCalls(self._handle)]
        for prompt in self.prompts:
            if self.attachments and history is None:
                prompt = [prompt, *map(content_of, self.attachments)]
            try:
                result = await agent.run(prompt, message_history=history, **given)
                while isinstance(result.output, DeferredToolRequests):
                    result = await agent.run(
                        message_history=result.all_messages(),
                        deferred_tool_results=self._handle(None, result.output),
                        **given,
                    )
            except Exception as error:
                seen.outcomes.append(_failed(f"{type(error).__name__}: {error}"))
                break
            seen.outcomes.append(result.output)
            history = result.all_messages()
        return seen

    def register(self, app):
        """Returns a function that runs the case, once the app is running."""
        seen = Seen(self.script)
        agent = durable(
            app,
            next(_NAMES),
            self.make(seen),
            context=None if self.context is None else type(self.context),
            deps=self.deps,
            usage_limits=self.usage_limits,
        )

        async def converse():
            run = None
            for prompt in self.prompts:
                if run is None:
                    message = Message.user(prompt, self.attachments)
                    run = await agent.start(message, context=self.context)
                else:
                    run = await agent.send(run.conversation_id, prompt)
                try:
                    seen.outcomes.append((await self._result(agent, run)).output)
                except RunFailed as error:
                    seen.outcomes.append(_failed(error.detail))
                    break
            return seen

        return converse

    async def _result(self, agent, run):
        if self.decide is not None:
            async with asyncio.timeout(60):
                async for event in run.events():
                    if event.type == "approval_requested":
                        await self._decide(agent, event.approval)
        return await run.result(timeout=60)

    async def _decide(self, agent, approval):
        decision = self.decide(approval.tool, approval.arguments)
        if isinstance(decision, str):
            await agent.deny(approval.id, decision or None)
        else:
            await agent.approve(approval.id, arguments=None if decision is True else decision)

    def _handle(self, ctx, requests):
        results = DeferredToolResults()
        for asked in requests.approvals:
            decision = self.decide(asked.tool_name, asked.args_as_dict())
            if isinstance(decision, str):
                decision = ToolDenied(decision) if decision else False
            elif decision is not True:
                decision = ToolApproved(override_args={**asked.args_as_dict(), **decision})
            results.approvals[asked.tool_call_id] = decision
        return results


def _failed(detail):
    """Some errors go on to quote a response, with its times."""
    return "failed: " + detail.partition("\n")[0]


async def both_ways(app, cases):
    """For each case, what was seen of the plain run and of the durable one."""
    plain = [await case.plainly() for case in cases]
    runs = [case.register(app) for case in cases]
    async with app.running():
        return list(zip(plain, await asyncio.gather(*(run() for run in runs)), strict=True))


def assert_same(plain, ours, *, in_order=True):
    arrange = list if in_order else lambda log: sorted(log, key=repr)
    differences = itertools.chain(
        _differences(plain.outcomes, ours.outcomes, "outcomes"),
        _differences(plain.requests, ours.requests, "requests"),
        _differences(arrange(plain.log), arrange(ours.log), "log"),
    )
    if first := next(differences, None):
        raise AssertionError(first)


class Cases(dict):
    """Named cases. Each is a function that takes a `Seen` and gives the agent."""

    def __call__(self, *script, **settings):
        return lambda make: self.add(make.__name__, make, *script, **settings)

    def add(self, name, make, *script, **settings):
        assert name not in self
        self[name] = Case(make, list(script), **settings)

    async def compare(self, app):
        """All run at once, which is quick, and each that fails is named."""
        compared, failures = await both_ways(app, self.values()), []
        for (name, case), (plain, ours) in zip(self.items(), compared, strict=True):
            try:
                _assert_exercised(case, plain)
                assert_same(plain, ours, in_order=case.in_order)
            except AssertionError as error:
                failures.append(f"{name}: {error}")
        if failures:
            pytest.fail("\n\n".join(failures), pytrace=False)


def _assert_exercised(case, plain):
    outcome = plain.outcomes[-1]
    is_expected = case.fails in str(outcome) if case.fails else outcome == case.gives
    assert is_expected, f"the plain run gave {outcome!r}"
    shown = json.dumps(plain.requests) + repr(plain.log)
    for text in case.shows:
        assert text in shown, f"the plain run does not show {text!r}. Its log is {plain.log}"


def _differences(plain, ours, path):
    if isinstance(plain, list) and isinstance(ours, list) and len(plain) == len(ours):
        plain, ours = dict(enumerate(plain)), dict(enumerate(ours))
    if isinstance(plain, dict) and isinstance(ours, dict) and plain.keys() == ours.keys():
        for key in plain:
            yield from _differences(plain[key], ours[key], f"{path}[{key!r}]")
    elif plain != ours or type(plain) is not type(ours):
        yield f"{path}\n  plainly: {plain!r:.1500}\n  durably: {ours!r:.1500}"
