"""`when=` decides whether a tool is offered, and whether it may run."""

import os

import pytest

from stepwell import ConfigError, InvalidInput, Snooze
from stepwell.agents import Agent, Context, MCPServer, Reply, RunFailed, ToolCall
from stepwell.agents.runs.prompt_snapshot import take_snapshot
from stepwell.testing import Sandbox, ScriptedModel
from tests.agents.mcp.conftest import counter  # noqa: F401
from tests.agents.scripts import open_approvals
from tests.testing.agents import isolated_agent

MAY_HAVE_RUN = " An earlier attempt at this call may have taken effect."


def obeying(messages, request):
    """Calls the tools that the message names, and then answers with its tools and the results."""
    if messages[-1].role == "user":
        return Reply("", [ToolCall(name) for name in messages[-1].text.split()])
    results = [each.text for each in messages if each.role == "tool"]
    return "\n".join([" ".join(tool.name for tool in request.tools), *results])


def unknown(tool, offered):
    return f"Error: there is no tool '{tool}'. The tools are: {offered}."


def shop(app, script=obeying, name="shop"):
    return Agent(app, name, model=ScriptedModel(script), context=str, instructions=name)


async def lines_of(run):
    return (await run.result(timeout=30)).output.split("\n")


@pytest.fixture
def box(app, url, schema):
    with Sandbox(app, url, schema) as sandbox:
        yield sandbox


async def test_a_hidden_tool_is_not_offered_and_is_unknown_to_a_model_that_names_it(app, box):
    agent, helper = shop(app), shop(app, name="helper")
    asked = []

    async def is_pro(plan):
        asked.append(plan)
        return plan == "pro"

    agent.tool(name="look")(lambda: "looked")
    agent.tool(name="refund", when=lambda plan: plan == "pro")(lambda: "refunded")
    agent.tool(name="wire", when=is_pro, approval=True)(lambda: "wired")
    agent.delegate_to(helper, when=is_pro)
    agent.hand_off_to(helper, when=is_pro)
    hidden = ["refund", "wire", "helper", "transfer_to_helper", "never_defined"]
    free = await agent.start(" ".join(hidden), context="free")
    pro = await agent.start("refund", context="pro")
    await box.drain()
    assert await lines_of(free) == ["look", *(unknown(name, "look") for name in hidden)]
    assert await lines_of(pro) == ["look refund wire helper transfer_to_helper", "refunded"]
    assert sorted(asked) == ["free", "pro"]

    assert await box.perform_tool(agent, "wire", context="pro") == "wired"
    with pytest.raises(InvalidInput, match="wire cannot run: its when= hides it"):
        await box.perform_tool(agent, "wire", context="free")


async def test_a_call_is_checked_again_before_and_after_an_approval_and_on_each_attempt(app, box):
    revoked, ran = set(), []

    def script(messages, request):
        if messages[-1].text == "early":
            revoked.add("early")
            return Reply("", [ToolCall("wire")])
        return obeying(messages, request)

    def in_credit(tenant):
        return tenant not in revoked

    agent = shop(app, script)
    agent.tool(name="look")(lambda: "looked")
    agent.tool(name="wire", when=in_credit, approval=True)(lambda: ran.append("wire"))

    @agent.tool(when=in_credit)
    def poll(ctx: Context[str]):
        ran.append(ctx.context)
        revoked.add(ctx.context)
        if ctx.context == "retried":
            raise ConnectionError
        return Snooze(1)

    calls = {"early": "early", "late": "wire", "retried": "poll", "snoozed": "poll"}
    runs = {tenant: await agent.start(text, context=tenant) for tenant, text in calls.items()}
    await box.drain(scheduled=60, raise_errors=False)
    (approval,) = await open_approvals(agent, 1)
    assert approval.conversation_id == runs["late"].conversation_id
    revoked.add("late")
    await agent.approve(approval.id)
    await box.drain()
    assert {tenant: (await lines_of(run))[1] for tenant, run in runs.items()} == {
        "early": unknown("wire", "look"),
        "late": unknown("wire", "look"),
        "retried": unknown("poll", "look") + MAY_HAVE_RUN,
        "snoozed": unknown("poll", "look") + MAY_HAVE_RUN,
    }
    assert sorted(ran) == ["retried", "snoozed"]


async def test_a_deploy_that_brings_a_condition_binds_calls_by_a_former_name(make_app):
    old, new = shop(make_app()), shop(make_app())
    old.tool(name="refund", approval=True)(lambda: "old code")
    new.tool(name="repay", aliases=["refund"], when=lambda plan: plan == "pro")(lambda: "new code")
    async with old.app.running():
        free, pro = [await old.start("refund", context=plan) for plan in ("free", "pro")]
        approvals = await open_approvals(old, 2)
    async with new.app.running():
        for approval in approvals:
            await new.approve(approval.id)
        assert await lines_of(free) == ["refund", unknown("refund", "none")]
        assert await lines_of(pro) == ["refund", "new code"]


async def test_a_condition_that_fails_never_lets_the_tool_run(app, box):
    broken, ran = {"from the start": None}, []

    def script(messages, request):
        if messages[-1].role == "user":
            broken[messages[-1].text] = answers[messages[-1].text]
            return Reply("", [ToolCall("wire")])
        return messages[-1].text

    def when(tenant):
        if isinstance(answer := broken.get(tenant, True), Exception):
            raise answer
        return answer

    answers = {"raises": ConnectionError("to the plans"), "none": None, "method": "pro".isalpha}
    agent = shop(app, script)
    agent.tool(name="wire", when=when)(lambda: ran.append("wire"))
    first, *runs = [await agent.start(each, context=each) for each in [*broken, *answers]]
    await box.drain(scheduled=60, raise_errors=False)
    with pytest.raises(RunFailed, match=r"\(step\).*must return True or False, not None"):
        await first.result(timeout=30)
    assert [await lines_of(run) for run in runs] == [
        [f"Error: the tool was not run, since checking the call failed ({error})."]
        for error in ("ContextFunctionError", "StepMisuse", "StepMisuse")
    ]
    assert ran == []


async def test_an_earlier_runs_receipt_does_not_hand_over_once_the_tool_is_hidden(app, box):
    state = {"free": "open", "pro": "open"}

    def when(plan):
        if state[plan] == "down":
            raise ConnectionError
        return state[plan] != "closed"

    def script(messages, request):
        if messages[-1].role == "user":
            return Reply("", [ToolCall("transfer_to_expert")])
        return request.instructions

    def go_down(ctx):  # After the call has been checked, and before the turn that hands over.
        state[ctx.context] = "down"
        return False

    agent = shop(app, script)
    agent.hand_off_to(shop(app, script, "expert"), when=when, approval=go_down)
    failed = [await agent.start("hi", context=plan) for plan in state]
    await box.drain(scheduled=60, raise_errors=False)
    state.update(free="closed", pro="open")
    resumed = [await agent.resume(run.id) for run in failed]
    await box.drain()
    assert [await lines_of(run) for run in resumed] == [["shop"], ["expert"]]


async def test_a_child_that_has_begun_gives_its_result_though_its_tool_is_now_hidden(app, box):
    credit = [1]

    def script(messages):
        if messages[-1].role == "user":
            return Reply("", [ToolCall("helper", {"request": "Spend it."})])
        return messages[-1].text

    agent = shop(app, script)
    helper = shop(app, lambda _: f"spent {credit.pop()}", "helper")
    agent.delegate_to(helper, when=lambda _: bool(credit))
    run = await agent.start("hi", context="acme")
    await box.drain()
    assert await lines_of(run) == ["spent 1"]


async def test_a_hidden_toolset_is_not_connected_to(app, counter):  # noqa: F811
    counter.instructions, revoked = "Look before you order.", set()

    def script(messages, request):
        if messages[-1].role == "user":
            revoked.add(messages[-1].text)
            return Reply("", [ToolCall("stock__look")])
        return f"{messages[-1].text}\n{request.instructions}"

    agent = shop(app, script)
    server = MCPServer("stock", url=counter.url)
    agent.tools_from(server, when=lambda plan: plan == "pro" and plan not in revoked)
    async with app.running():
        free = await lines_of(await agent.start("free", context="free"))
        assert (free, counter.asked) == ([unknown("stock__look", "none"), "shop"], [])
        told, *instructions = await lines_of(await agent.start("pro", context="pro"))
    assert (told, instructions[-1]) == (unknown("stock__look", "none"), counter.instructions)
    assert "tools/call" not in counter.asked


async def test_runs_with_the_same_tools_share_a_snapshot(app):
    agent = shop(app)
    agent.tool(name="refund", when=lambda plan: plan != "free")(lambda: None)
    described = []
    tool = agent._definition.offers.tools["refund"]
    counted = tool._replace(describe=lambda: described.append(1) or tool.describe())
    agent._definition.add_tool("refund", counted)
    for plan in ("pro", "free", "team", "free", "pro"):
        await agent._definition.fresh_snapshot(f'"{plan}"', "c.1")
    assert len(described) == 1


def test_show_covers_a_tools_former_names_and_a_servers_tools(app):
    agent = shop(app)
    agent.tool(name="look", aliases=["peek"], show=True)(lambda: None)
    agent.tool(name="stock__secret")(lambda: None)
    agent.tools_from(MCPServer("stock", command=["never-started"]), show=True)
    names = ["look", "peek", "stock__count", "stock__secret", "other"]
    assert [name for name in names if agent._definition.shows(name, take_snapshot(None))] == names[
        :3
    ]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"when": False}, "when must be a function of the context, not False"),
        ({"when": lambda: True}, "must take one argument, the context"),
        ({"show": "no"}, "show must be True or False"),
    ],
)
def test_a_wrong_option_is_refused_as_the_tool_is_defined(app, options, told):
    with pytest.raises(ConfigError, match=told):
        shop(app).tool(name="look", **options)(lambda: None)


@pytest.mark.slow
async def test_an_isolated_call_is_checked_in_its_own_process(url, schema, monkeypatch):
    monkeypatch.setenv("TESTING_PID", str(os.getpid()))
    support = isolated_agent.support
    with Sandbox(support.app, url, schema) as box, support.override(model=ScriptedModel(obeying)):
        run = await support.start("only_in_the_test")
        await box.drain()
        assert await lines_of(run) == ["ask only_in_the_test", unknown("only_in_the_test", "ask")]
