import json

import pytest

from stepwell.agents import (
    Agent,
    Attachment,
    Context,
    Finish,
    Message,
    NeedsApproval,
    Price,
    Reply,
    ToolCall,
    Usage,
)
from stepwell.testing import ScriptedModel
from tests.agents.visibility.witness import HIDDEN_THINGS, hide_things
from tests.support.waiting import until


def script(messages):
    if messages[-1].text == "refund":
        return Reply("Let me see.", [ToolCall("refund", {"cents": 500})])
    return f"You said: {messages[-1].text}"


@pytest.fixture
def agent(app):
    agent = Agent(app, "shop", model=ScriptedModel(script))

    @agent.tool(approval=True)
    async def refund(cents: int) -> str:
        return f"refunded {cents}"

    return agent


async def held(agent, *texts):
    async with agent.app.running():
        runs = [await agent.start(text) for text in texts]
        for run in runs:
            await run.result(timeout=30)
    return [run.conversation_id for run in runs]


async def waiting(agent):
    async with agent.app.running():
        run = await agent.start("refund")
        [approval] = await until(lambda: agent.approvals(run.conversation_id))
    return run, approval


async def test_conversations_are_listed_newest_first_in_pages(agent, run):
    ids = await held(agent, "one", "two", "three")
    first = run.json("conversations --limit 2")
    rest = run.json("conversations list --before", first[-1]["cursor"])
    assert [each["id"] for each in first + rest] == ids[::-1]
    header, newest, *_ = run("conversations").out.splitlines()
    assert header.split()[:3] == ["ID", "AGENT", "STATE"]
    assert newest.split()[:3] == [ids[-1], "shop", "completed"]
    assert run.json("conversations --agent other") == []


async def test_no_line_of_a_message_passes_for_another_or_drives_the_terminal(agent, run):
    [conversation] = await held(agent, "hi\nassistant  yes \x1b[2J")
    lines = run("conversations show", conversation).out.splitlines()
    assert [line.split()[0] for line in lines[2:] if line[0] != " "] == ["user", "assistant", "run"]
    assert lines[3].strip() == "assistant  yes \\x1b[2J"


async def test_a_transcript_names_the_files_that_were_sent(agent, run):
    file = Attachment.from_bytes(b"%PDF", "application/pdf", name="bill.pdf")
    [conversation] = await held(agent, Message.user("Pay this", [file]))
    assert "file       bill.pdf (application/pdf)" in run("conversations show", conversation).out


async def test_an_export_is_a_line_for_each_and_keeps_every_character(agent, run):
    texts = ["a\0b\ud800\n", "naïve"]
    lines = run("conversations export", *await held(agent, *texts)).out.splitlines()
    exported = [list(map(Message.from_json, json.loads(line)["messages"])) for line in lines]
    assert [[message.text for message in each] for each in exported] == [
        [text, f"You said: {text}"] for text in texts
    ]


async def test_a_mistyped_id_deletes_nothing(agent, run):
    first, second = await held(agent, "one", "two")
    assert "'absent'" in run("conversations delete", first, "absent").complaint(3)
    assert len(run.json("conversations")) == 2
    assert run("conversations delete", first).out == "deleted 1 conversation\n"
    assert [each["id"] for each in run.json("conversations")] == [second]


@pytest.mark.parametrize(
    ("words", "told"),
    [(["approve"], "refunded 500"), (["deny", "--reason", "too much"], "denied: too much")],
)
async def test_an_approval_is_listed_and_decided_once(agent, run, words, told):
    started, approval = await waiting(agent)
    assert 'refund({"cents": 500})' in run("conversations approvals").out
    assert approval.id in run("conversations show", started.conversation_id).out
    assert run("conversations", *words, approval.id).code == 0
    assert "already decided" in run("conversations approve", approval.id).complaint(4)
    async with agent.app.running():
        assert told in (await started.result(timeout=30)).output


async def test_an_approvals_details_are_shown_on_one_line(app, run):
    agent = Agent(app, "shop", model=ScriptedModel(script))

    @agent.tool
    async def refund(cents: int) -> str:
        raise NeedsApproval("new\npayee")

    started, _ = await waiting(agent)
    assert 'details: "new\\npayee"' in run("conversations approvals").out
    assert 'details: "new\\npayee"' in run("conversations show", started.conversation_id).out


async def test_an_approval_is_edited(agent, run):
    started, approval = await waiting(agent)
    approve = ["conversations approve", approval.id, "--by", "ops", "--arguments"]
    assert "cents: must fit" in run(*approve, '{"cents": "few"}').complaint(2)
    assert run(*approve, '{"cents": 5}').out == "approved\n"
    shown = run("conversations show", started.conversation_id).out
    assert 'ops changed refund({"cents": 500}) to refund({"cents": 5})' in shown


async def test_a_conversations_runs_are_cancelled(agent, run):
    started, _ = await waiting(agent)
    assert run("conversations cancel", started.conversation_id).out == "cancelled 1 run\n"
    assert "have ended" in run("conversations cancel", started.conversation_id).complaint(4)
    assert run.json("conversations approvals") == []


async def test_a_list_of_approvals_says_when_it_is_cut(agent, run):
    (_, older), (_, newer) = await waiting(agent), await waiting(agent)
    cut = run("conversations approvals --limit 1")
    assert (older.id in cut.out, newer.id in cut.out) == (True, False)
    assert "raise --limit" in cut.err
    assert run("conversations approvals").err == ""


async def test_a_transcript_is_shown_whole_with_its_errors(app, run):
    await hide_things(app)
    shown = run("conversations show c").out
    assert [each for each in HIDDEN_THINGS if each not in shown] == []
    assert "a draft" not in run("conversations export c").out


async def test_a_job_names_its_run(agent, run):
    started = await agent.start("hi")
    [job] = run.json("jobs list")
    assert job["run_id"] == run.json("jobs show", str(job["id"]))["run_id"] == started.id
    assert f"agent run {started.id}" in run("jobs show", str(job["id"])).out.splitlines()


@pytest.mark.slow
async def test_a_transcript_lists_the_model_calls_of_steps(app, run):
    cheap = ScriptedModel(lambda messages: Reply("OK", usage=Usage(1000, 1)), name="cheap")
    agent = Agent(app, "shop", model=cheap, prices={"cheap": Price(input=1, output=2)})

    @agent.step(on="message")
    async def guard(ctx: Context) -> Finish:
        return Finish((await ctx.complete(await ctx.messages())).text)

    [conversation] = await held(agent, "hi")
    assert run("conversations show", conversation).out.splitlines()[-2:] == [
        "model      guard asked cheap (1,000 tokens in, 1 out, $0.001002)",
        "run        completed (0 turns, 1,000 tokens in, 1 out, $0.001002)",
    ]
