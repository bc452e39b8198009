"""A user's own toolsets, whose tools share no prefix."""

import json

import pytest

from stepwell import ConfigError, InvalidInput
from stepwell.agents import (
    Agent,
    RunFailed,
    ToolError,
    ToolListing,
    ToolResult,
    ToolsetError,
    ToolSpec,
)
from stepwell.testing import Sandbox, ScriptedModel
from tests.agents.scripts import calling, open_approvals
from tests.support.waiting import until

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}}


class Echo:
    def __init__(self, name, *tools):
        self.name, self.tools = name, tools
        self.listed_for, self.closed = [], 0

    async def listing(self, ctx):
        self.listed_for.append(ctx)
        return ToolListing([ToolSpec(each, "", COUNT) for each in self.tools], f"Use {self.name}.")

    async def call(self, ctx, name, given):
        return f"{self.name} ran {name} in {ctx.job.queue} within {ctx.job.timeout:g}"

    async def close(self):
        self.closed += 1


def agent_of(app, *tools, **options):
    calls = [each if isinstance(each, tuple) else (each, {}) for each in tools]
    return Agent(app, "shop", model=ScriptedModel(calling(*calls)), **options)


async def results(run):
    return (await run.result(timeout=30)).output.split(" | ")


async def test_each_toolset_has_its_own_options(app, sql, spans):
    agent = agent_of(app, "find", "pay", "wipe", "own", ("find", {"n": "1"}), context=str)
    crm, bank, admin = Echo("crm", "find", "own"), Echo("bank", "pay"), Echo("admin", "wipe")
    agent.tools_from(crm, queue="crm", timeout=7, show=True)
    agent.tools_from(bank, approval=lambda tool, arguments: tool == "pay")
    agent.tools_from(admin, when=lambda plan: plan == "staff")
    agent.tool(name="own")(lambda: "the agent's own")
    async with app.running():
        run = await agent.start("go", context="free", partition="acme", owner="ann")
        (approval,) = await open_approvals(agent, 1)
        await agent.approve(approval.id)
        assert await results(run) == [
            "crm ran find in crm within 7",
            "bank ran pay in agents within 600",
            "Error: there is no tool 'wipe'. The tools are: find, own, pay.",
            "the agent's own",
            'Error: find: wrong arguments: n: must fit {"type": "integer"}',
        ]
        shown = await agent.messages(run.conversation_id, audience="user")
    told = " ".join(each.text for each in shown if each.role == "tool")
    assert "crm ran find" in told
    assert "bank" not in told
    (seen,) = crm.listed_for
    assert (seen.context, seen.partition, seen.owner) == ("free", "acme", "ann")
    assert (seen.run_id, seen.conversation_id) == (run.id, run.conversation_id)
    assert (admin.listed_for, crm.closed) == ([], 1)
    assert sql.value("select body ->> 'instructions' from setups") == "Use crm.\n\nUse bank."
    assert sql.value("select count(*) from jobs where worker = 'shop.tool.crm.find'") == 2
    assert len(spans.named("execute_tool pay")) == 1


async def test_after_a_deploy_a_call_reaches_only_the_toolset_that_listed_it(make_app, sql):
    old = agent_of(make_app(), "find", "pay", "wipe")
    for toolset in Echo("crm", "find"), Echo("bank", "pay"), Echo("admin", "wipe"):
        old.tools_from(toolset, queue="tools")
    async with old.app.running(["agents"]):
        run = await old.start("go")
        await until(lambda: sql.states().get("completed"))

    new = agent_of(make_app(), "find", "pay", "wipe", deploy_grace=0)
    new.tools_from(Echo("open", "wipe"), queue="tools")
    new.tools_from(Echo("bank", "pay"), queue="tools", when=lambda context: False)
    new.tools_from(Echo("crm", "find"), queue="tools")
    new.tool(name="find", queue="tools")(lambda: "a namesake")
    async with new.app.running():
        found, paid, wiped = await results(run)
    assert found == "crm ran find in tools within 600"
    assert paid.startswith("Error: there is no tool 'pay'")
    assert wiped == "Error: shop.tool.admin.wipe no longer exists"


async def test_a_node_that_lacks_a_toolset_leaves_its_calls_to_one_that_has_it(make_app, sql):
    having = agent_of(make_app(), "find", "crm__add")
    having.tools_from(Echo("crm", "find", "crm__add"), queue="tools")
    lacking = agent_of(make_app(), deploy_grace=0)
    lacking.tool(name="other", queue="tools")(lambda: None)
    async with having.app.running(["agents"]):
        run = await having.start("go")
        await until(lambda: sql.states().get("completed"))
        # It stands for a node that has the toolset and its queue, but no free slot.
        sql("""update nodes set queues = queues || '{"tools": 1}'""")
        async with lacking.app.running(["tools"]):
            waiting = "select count(*) from live_jobs where wait_reason = 'deploy'"
            await until(lambda: sql.value(waiting) == 2)
    async with having.app.running():
        assert [each.split()[2] for each in await results(run)] == ["find", "crm__add"]


async def test_tools_that_bear_their_toolsets_name_add_nothing_to_a_prompt_snapshot(app):
    agent = agent_of(app)
    agent.tools_from(Echo("crm", "crm__find"))
    snapshot = await agent._definition.fresh_snapshot("null", "c.1")
    assert list(json.loads(snapshot.body)["tools"]) == ["specs", "queues", "answer_step"]
    assert agent._definition.tool_job("crm__find", snapshot).worker == "shop.tool.crm__find"


async def test_a_busy_source_costs_no_attempt_and_a_call_may_end_as_any_tools_does(app):
    class Busy(Echo):
        def refuse_once(self, what):
            if what not in self.listed_for:
                self.listed_for.append(what)
                raise ToolsetError("busy", retry_after=0.01)

        async def listing(self, ctx):
            self.refuse_once("listing")
            return await super().listing(ctx)

        async def call(self, ctx, tool, arguments):
            self.refuse_once(tool)
            if tool == "refuse":
                raise ToolError("not today")
            return ToolResult(f"attempt {ctx.attempt}", is_error=True)

    agent = agent_of(app, "refuse", "report")
    agent.tools_from(Busy("busy", "refuse", "report"), max_attempts=1)
    async with app.running():
        assert await results(await agent.start("go")) == ["Error: not today", "attempt 1"]


async def test_a_wrong_listing_fails_the_run_at_once_and_names_its_cause(app, sql):
    spec = ToolSpec("find")
    listings = {
        "must be a ToolListing, not list": lambda: [spec],
        "a list of ToolSpec": lambda: ToolListing([{"name": "find"}]),
        "find needs text as its description": lambda: ToolListing([ToolSpec("find", None)]),
        "more than one tool named find": lambda: ToolListing([spec, spec]),
        "providers refuse the tool name 'a b'": lambda: ToolListing([ToolSpec("a b")]),
        "instructions must be text": lambda: ToolListing([spec], ["Be brief."]),
        "sequential must be a list": lambda: ToolListing([spec], sequential=["fnid"]),
        '"odd" and "crm" both list a tool named add': lambda: ToolListing([ToolSpec("add")]),
        "has over 128 characters": lambda: ToolListing([ToolSpec("t" * 64)]),
    }

    class Odd(Echo):
        async def listing(self, ctx):
            return listings[ctx.context]()

    agent = Agent(app, "a" * 56, model=ScriptedModel(calling()), context=str)
    agent.tools_from(Odd("odd"))
    agent.tools_from(Echo("crm", "add"))
    async with app.running():
        for expected in listings:
            run = await agent.start("go", context=expected)
            with pytest.raises(RunFailed, match=expected) as failed:
                await run.result(timeout=30)
            assert failed.value.reason == "step"
    assert sql.value("select max(attempt) from jobs where state = 'discarded'") == 1


async def test_a_listing_that_raises_is_tried_again(app, monkeypatch):
    monkeypatch.setattr("stepwell.agents.steps.workers.backoff", lambda attempt, error: 0)

    class Down(Echo):
        async def listing(self, ctx):
            self.listed_for.append(ctx.context)
            raise {"bug": KeyError, "outage": ToolsetError}[ctx.context]("no answer")

    agent = agent_of(app, context=str)
    agent.tools_from(down := Down("crm"))
    async with app.running():
        for cause, expected in [("bug", 'toolset "crm" raised KeyError'), ("outage", "no answer")]:
            with pytest.raises(RunFailed, match=rf"\(step\).*{expected}"):
                await results(await agent.start("go", context=cause))
    assert down.listed_for == ["bug"] * 3 + ["outage"] * 8


def test_what_is_no_toolset_is_refused_at_once(app):
    def lacking(**members):
        return type("Mine", (Echo,), members)("mine")

    async def takes_nothing(self):
        pass

    agent = agent_of(app)
    agent.tools_from(Echo("crm"))
    for given, expected in [
        ([print], r"list has no async def listing\(self, ctx\)"),
        (Echo, "not the class Echo"),
        (lacking(call=None), r"Mine has no async def call\(self, ctx, tool, arguments\)"),
        (lacking(listing=takes_nothing), "no async def listing"),
        (lacking(close=lambda self: None), "no async def close"),
        (Echo("a.b"), "Echo.name must be up to 24 ASCII letters"),
        (Echo("crm"), 'already has a toolset named "crm"'),
    ]:
        with pytest.raises(ConfigError, match=expected):
            agent.tools_from(given)


async def test_a_test_can_perform_one_of_its_tools(app, url, schema):
    agent = agent_of(app)
    agent.tools_from(Echo("crm", "find"), approval=True, timeout=5)
    with Sandbox(app, url, schema) as box:
        assert await box.perform_tool(agent, "find", {"n": 1}) == "crm ran find in agents within 5"
        with pytest.raises(InvalidInput, match="wrong arguments"):
            await box.perform_tool(agent, "find", {"n": "one"})
