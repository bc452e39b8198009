"""Pydantic AI's toolsets on an agent of ours."""

import asyncio
import subprocess
import sys
from datetime import date
from typing import Annotated

import pytest
from pydantic import Strict
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai import RunContext, Tool, ToolDefinition
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import BinaryContent, ImageUrl, ModelResponse, TextPart, ToolReturn
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import (
    CombinedToolset,
    DynamicToolset,
    ExternalToolset,
    FunctionToolset,
    WrapperToolset,
)

from stepwell import ConfigError
from stepwell.agents import Agent, Reply, RunFailed, ToolCall, ToolError
from stepwell.pydantic_ai import PydanticToolset, current_context
from stepwell.testing import Sandbox, ScriptedModel
from tests.agents.scripts import calling, open_approvals

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


def agent_of(app, *tools, **options):
    calls = [each if isinstance(each, tuple) else (each, {}) for each in tools]
    return Agent(app, "shop", model=ScriptedModel(calling(*calls)), **options)


async def results(run):
    return (await run.result(timeout=30)).output.split(" | ")


@pytest.fixture
def write(sql, schema):
    sql("create table notes (note text)")

    async def write(note):
        conn = await current_context().transaction()
        await conn.execute(f"insert into {schema}.notes values (%s)", [note])

    return write


async def test_wrapped_toolsets_offer_what_they_do_to_pydantic_ais_own_agent(app):
    def add(a: int, b: int = 1) -> int:
        """Add up.

        Args:
            a: The first.
        """
        return a + b

    def who(ctx: RunContext[str]) -> dict:
        return {"deps": ctx.deps, "tool": ctx.tool_name}

    def described(ctx, tools):
        return [ToolDefinition(name=each.name, description=ctx.prompt) for each in tools]

    maths = FunctionToolset([add], instructions="Do sums.")
    people = FunctionToolset([who], instructions=lambda ctx: f"You serve {ctx.deps}.")
    toolset = CombinedToolset(
        [
            maths.prefixed("maths"),
            people.renamed({"whoami": "who"}).prepared(described),
            FunctionToolset([add]).filtered(lambda ctx, tool: ctx.deps == "staff"),
            DynamicToolset(lambda ctx: FunctionToolset([who]).prefixed(ctx.deps)),
        ]
    )
    offered = []

    def theirs(messages, info):
        tools = [
            (t.name, t.description or "", t.parameters_json_schema) for t in info.function_tools
        ]
        offered.append((info.instructions, tools))
        return ModelResponse([TextPart("done")])

    def ours(messages, request):
        tools = [(each.name, each.description, each.parameters) for each in request.tools]
        offered.append((request.instructions, tools))
        return calling(("maths_add", {"a": "2"}), ("whoami", {}), ("acme_who", {}))(messages)

    await PydanticAgent(FunctionModel(theirs), toolsets=[toolset]).run("go", deps="acme")
    agent = Agent(app, "shop", model=ScriptedModel(ours), context=str)
    agent.tools_from(toolset)
    async with app.running():
        told = await results(await agent.start("go", context="acme"))
    assert told == ["3", *['{"deps":"acme","tool":"who"}'] * 2]
    assert offered[0] == offered[1]
    assert offered[1][0] == "Do sums.\n\nYou serve acme."


async def test_each_job_has_a_whole_life_cycle_and_a_run_context(app):
    events, seen = [], []

    class Watched(WrapperToolset):
        async def for_run(self, ctx):
            events.append(f"for_run {ctx.deps}")
            return Watched(self.wrapped)

        async def __aenter__(self):
            events.append("enter")
            return self

        async def __aexit__(self, *error):
            events.append("exit")
            return True

    def look(ctx: RunContext[str]) -> str:
        seen.append(ctx)
        events.append("call")
        if not ctx.last_attempt:
            raise ModelRetry("once more")
        return "seen"

    def script(messages):
        if messages[-1].text == "seen":
            return "done"
        return Reply("", [ToolCall("look", {}, f"call-{len(messages)}")])

    agent = Agent(app, "shop", model=ScriptedModel(script), context=str)
    agent.tools_from(PydanticToolset(Watched(FunctionToolset([look])), deps=str.upper))
    async with app.running():
        run = await agent.start("go", context="acme", owner="ann")
        await run.result(timeout=30)
    begin = ["for_run ACME", "enter"]
    assert events == [*begin, "exit", *[*begin, "call", "exit"] * 2]
    assert [(c.tool_call_id, c.retry, c.run_step, len(c.messages)) for c in seen] == [
        ("call-1", 0, 1, 2),
        ("call-3", 1, 2, 4),
    ]
    ctx = seen[0]
    assert (ctx.run_id, ctx.conversation_id) == (run.id, run.conversation_id)
    assert (ctx.prompt, ctx.user_id, ctx.tool_call_approved) == ("go", "ann", False)


async def test_a_refusal_is_told_to_the_model_and_rolls_back(app, sql, schema, write):
    toolset = FunctionToolset()

    def on_weekdays(ctx, day):
        if day.weekday() > 4:
            raise ModelRetry("we are closed")

    @toolset.tool_plain(args_validator=on_weekdays)
    def book(day: Annotated[date, Strict()]) -> date:
        conn = current_context().transaction_sync()
        conn.execute(f"insert into {schema}.notes values ('booked')")
        return day

    @toolset.tool_plain(timeout=0.3)
    async def end(how: str) -> None:
        await write(how)
        if how == "hang":
            await asyncio.Event().wait()
        raise {"retry": ModelRetry, "fail": ToolFailed, "crash": KeyError}[how]("a reason")

    days = [("book", {"day": day}) for day in ("2027-01-04", "2027-01-02", "soon")]
    endings = [("end", {"how": how}) for how in ("retry", "fail", "hang", "crash")]
    agent = agent_of(app, *days, *endings)
    agent.tools_from(toolset, max_attempts=1)
    async with app.running():
        booked, closed, wrong, *ended = await results(await agent.start("go"))
    assert (booked, closed) == ("2027-01-04", "Error: we are closed")
    assert wrong.startswith("Error: book: day: Input should be a valid date")
    assert ended == [
        "Error: a reason",
        "Error: a reason",
        "Error: Timed out after 0.3 seconds.",
        "Error: the tool failed (KeyError). It may or may not have taken effect.",
    ]
    assert sql("select note from notes") == [("booked",)]


async def test_a_tool_that_a_filter_has_hidden_since_the_listing_does_not_run(app):
    verdicts = iter([True, False])
    agent = agent_of(app, "wipe")
    toolset = FunctionToolset([Tool(lambda: "wiped", name="wipe")])
    agent.tools_from(toolset.filtered(lambda ctx, tool: next(verdicts)))
    async with app.running():
        (told,) = await results(await agent.start("go"))
    assert told.startswith("Error: Unknown tool name: 'wipe'")


async def test_files_become_attachments(app):
    photo = BinaryContent(PNG, media_type="image/png", vendor_metadata={"detail": "high"})
    values = {
        "photo": ["the shelf", photo],
        "link": ImageUrl("https://example.com/a.png"),
        "whole": ToolReturn({"n": 1}, content=["and this", photo], metadata="private"),
        "odd": object(),
    }
    agent = agent_of(app, *(("get", {"key": key}) for key in values))
    agent.tools_from(FunctionToolset([Tool(lambda key: values[key], name="get")]))
    async with app.running():
        run = await agent.start("go")
        assert await results(run) == [
            "the shelf\n[attachment 1: file.png]",
            "[attachment 1: file.png]",
            '{"n":1}\nand this\n[attachment 1: file.png]',
            "Error: the tool ran, but its result cannot be stored as JSON.",
        ]
        messages = await agent.messages(run.conversation_id)
    files = [file.url or file.content for each in messages for file in each.attachments]
    assert files == [PNG, "https://example.com/a.png", PNG]


async def test_no_call_that_needs_approval_runs_without_it(app, sql, write):
    async def pay(ctx: RunContext[None], to: str) -> str:
        await write(f"{to} {ctx.tool_call_approved}")
        if to == "asking" and not ctx.tool_call_approved:
            raise ApprovalRequired
        return "paid"

    names = ("marked", "wrapped", "asking", "free")
    agent = agent_of(app, *((name, {"to": name}) for name in names), ("marked", {"to": "denied"}))
    tools = [Tool(pay, name=name, requires_approval=name == "marked") for name in names]
    toolset = FunctionToolset(tools).approval_required(lambda ctx, tool, _: tool.name == "wrapped")
    agent.tools_from(toolset, approver="user")
    async with app.running():
        run = await agent.start("go")
        asked = {each.arguments["to"]: each for each in await open_approvals(agent, 4)}
        assert {each.approver for each in asked.values()} == {"user"}
        assert set(sql("select note from notes")) <= {("free False",)}
        await agent.deny(asked["denied"].id)
        await agent.approve(asked["marked"].id, arguments={"to": "edited"})
        await agent.approve(asked["wrapped"].id)
        await agent.approve(asked["asking"].id)
        edited, *others = await results(run)
    assert edited.endswith("the changed call:\npaid")
    assert others == [*["paid"] * 3, "Not run: the call was denied."]
    notes = sorted(note for (note,) in sql("select note from notes"))
    assert notes == ["asking True", "edited True", "free False", "wrapped True"]


async def test_a_rule_sees_the_arguments_that_the_tool_would_get(app):
    def wipe(force: bool) -> str:
        return f"force={force}"

    agent = agent_of(app, *(("wipe", {"force": each}) for each in ("true", "no", "perhaps")))
    agent.tools_from(FunctionToolset([wipe]), approval=lambda arguments: arguments["force"] is True)
    async with app.running():
        run = await agent.start("go")
        (approval,) = await open_approvals(agent, 1)
        await agent.deny(approval.id)
        denied, ran, wrong = await results(run)
    assert (denied, ran) == ("Not run: the call was denied.", "force=False")
    assert wrong.startswith("Error: wipe: force: Input should be a valid boolean")


async def test_a_sequential_tool_runs_alone(app, write, schema):
    async def count() -> int:
        conn = await current_context().transaction()
        (seen,) = await (await conn.execute(f"select count(*) from {schema}.notes")).fetchone()
        await write("counted")
        return seen

    agent = agent_of(app, "free", "theirs", "free", "ours", "all", "all")
    agent.tools_from(FunctionToolset([Tool(count, name="free")], id="free"))
    agent.tools_from(FunctionToolset([Tool(count, name="theirs", sequential=True)]))
    agent.tools_from(FunctionToolset([Tool(count, name="all")], id="all"), sequential=True)

    @agent.tool(sequential=True)
    async def ours(ctx) -> int:
        conn = await ctx.transaction()
        return (await (await conn.execute(f"select count(*) from {schema}.notes")).fetchone())[0]

    async with app.running():
        assert await results(await agent.start("go")) == ["0", "1", "2", "3", "3", "4"]


def test_a_toolset_is_named_by_what_outlasts_a_deploy(app):
    unnamed, named = FunctionToolset(), FunctionToolset(id="crm")
    toolsets = [unnamed, named.approval_required(), named.prefixed("eu")]
    assert [PydanticToolset(each).name for each in toolsets] == ["pydantic", "crm", "eu"]
    agent = agent_of(app)
    for odd in ("a.b", "a/b", "a__b", "é", "x" * 30, "abcdefghijklmn.opq", None):
        agent.tools_from(FunctionToolset(id=odd))
    with pytest.raises(ConfigError, match=r'already has a toolset named "pydantic".* id='):
        agent.tools_from(unnamed)
    agent.tools_from(PydanticToolset(unnamed, name="second"))


async def test_what_cannot_work_is_refused_by_name(app, sql):
    def later() -> None:
        raise CallDeferred

    async def steer(ctx: RunContext[str]) -> None:
        ctx.enqueue("and then")

    external = ExternalToolset([ToolDefinition(name="click")])
    agent = agent_of(app, "later", "steer", context=str)
    for given, expected in [
        (CombinedToolset([external.prefixed("ui")]), "does not support ExternalToolset"),
        (FunctionToolset().defer_loading(), "does not support DeferredLoadingToolset"),
        (FunctionToolset([Tool(later, defer_loading=True)]), "defer_loading, as on later"),
        (Tool(later), "Tool is not a toolset of Pydantic AI"),
    ]:
        with pytest.raises(ConfigError, match=expected):
            agent.tools_from(given)
    toolsets = {"external": external, "plain": FunctionToolset([later, steer])}
    agent.tools_from(DynamicToolset(lambda ctx: toolsets[ctx.deps]))
    async with app.running():
        with pytest.raises(RunFailed, match="does not support external tools, such as click"):
            await results(await agent.start("go", context="external"))
        told = await results(await agent.start("go", context="plain"))
    assert all(each.startswith("Error: the tool failed (ConfigError)") for each in told)
    calls = "select attempt, errors::text from jobs where worker ~ 'tool' order by worker"
    (deferred, enqueued) = sql(calls)
    assert deferred[0] == enqueued[0] == 1
    assert "later raised CallDeferred" in deferred[1]
    assert "`enqueue` is only available" in enqueued[1]


async def test_a_test_can_perform_one_of_its_tools(app, url, schema):
    def halve(ctx: RunContext[str], n: int) -> str:
        if n % 2:
            raise ModelRetry("that is odd")
        return f"{n // 2} for {ctx.deps}"

    agent = agent_of(app, context=str)
    agent.tools_from(FunctionToolset([halve], requires_approval=True))
    with Sandbox(app, url, schema) as box:
        assert await box.perform_tool(agent, "halve", {"n": 4}, context="ann") == "2 for ann"
        with pytest.raises(ToolError, match="that is odd"):
            await box.perform_tool(agent, "halve", {"n": 3}, context="ann")
    with pytest.raises(ConfigError, match="outside a step"):
        current_context()


@pytest.mark.slow
def test_a_program_need_not_import_the_integration():
    program = """
import sys
from stepwell import App
from stepwell.agents import Agent
assert "pydantic_ai" not in sys.modules
from pydantic_ai.toolsets import FunctionToolset
from stepwell.testing import ScriptedModel
Agent(App(), "shop", model=ScriptedModel(lambda messages: "")).tools_from(FunctionToolset())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
