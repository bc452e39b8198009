"""Long conversations: summaries, and the cap on tool results."""

import random

import pytest

from stepwell import ConfigError, InvalidInput
from stepwell.agents import (
    Agent,
    Budget,
    Compaction,
    Context,
    Finish,
    Message,
    ModelError,
    Reply,
    RunFailed,
    ToolCall,
    Usage,
)
from stepwell.agents.context_window.compaction import INSTRUCTIONS, choose_cut
from stepwell.agents.context_window.window import SummaryPlace, is_summary, summary_note, window
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.models.canned import FORMATS, REASONING
from tests.agents.scripts import assert_each_call_has_one_result, calling, outline


class Reader:
    """Reads `pages` pages, two a turn, and refuses a prompt of more than `context` characters."""

    def __init__(self, pages, context=10**9):
        self.prompts, self.records, self.overflows = [], [], 0
        self._left, self._context = list(range(pages)), context

    def script(self, messages, request):
        size = sum(len(message.text) for message in messages)
        if size > self._context:
            self.overflows += 1
            raise ModelError("too long", status=400, code="context_length_exceeded")
        usage = Usage(size // 4 + 10 * len(messages), 10)
        if request.instructions == INSTRUCTIONS:
            self.records.append(messages[0].text)
            return Reply(f"summary {len(self.records)}.", usage=usage)
        self.prompts.append(messages)
        now, self._left = self._left[:2], self._left[2:]
        return Reply("" if now else "done", [ToolCall("read", {"page": n}) for n in now], usage)

    def agent(self, app, model=None, **options):
        agent = Agent(app, "shop", model=model or ScriptedModel(self.script), **options)

        @agent.tool
        async def read(page: int) -> str:
            return f"<page {page}>".ljust(1000, ".")

        return agent


async def answer(agent, text="read it all", **options):
    async with agent.app.running():
        return await (await agent.start(text, conversation_id="c", **options)).result(timeout=60)


@pytest.mark.parametrize("format", FORMATS)
async def test_a_long_run_is_summarised_in_steps_and_its_transcript_stays_whole(app, sql, format):
    reader = Reader(24, context=9000)
    with ScriptedServer(reader.script) as server:
        model = FORMATS[format]("scripted", base_url=server.base_url, **REASONING[format])
        agent = reader.agent(app, model, compaction=Compaction(above=2000))
        result = await answer(agent)

    assert (result.output, result.turns, server.refusals, reader.overflows) == ("done", 13, [], 0)
    summaries = sql.value("select count(*) from jobs where worker = 'shop.compact'")
    assert 2 <= summaries == len(reader.records) <= 5
    assert result.usage.output_tokens == 10 * (13 + summaries)
    assert all(f"summary {n}." in record for n, record in enumerate(reader.records[1:], 1))
    last = "".join(message.text for message in reader.prompts[-1])
    assert f"summary {summaries}." in last
    assert "read it all" in last
    for page in range(24):  # Each is either summarised once or still shown.
        assert "".join([*reader.records, last]).count(f"<page {page}>") == 1
    roles = [message.role for message in await agent.messages("c")]
    assert roles == ["user", *["assistant", "tool", "tool"] * 12, "assistant"]


@pytest.mark.parametrize("seed", range(4))
def test_no_cut_parts_a_call_from_its_result_or_loses_the_request(seed):
    rng, cuts = random.Random(seed), 0

    def text():
        return "x" * rng.choice([1, 40, 400, 4000])

    for _ in range(60):
        messages, covered = [Message.user(text())], 0
        for n in range(40):
            match rng.choice(["user", "note", "answer", "calls", "calls"]):
                case "user":
                    messages.append(Message.user(f"{n}{text()}"))
                case "note":
                    messages.append(Message.note(text()))
                case "answer":
                    messages.append(Message.assistant(text(), partial=rng.random() < 0.2))
                case "calls":
                    calls = [ToolCall("t", id=f"c{i}") for i in range(rng.randint(1, 4))]
                    messages.append(Message.assistant("", calls))
                    messages += [Message.tool(call, text()) for call in calls]
            room, cap = rng.choice([1, 300, 3000]), rng.choice([None, 100])
            while rng.random() < 0.3 and (
                cut := choose_cut(messages, rng.randint(0, room // 2), room, cap)
            ):
                assert covered < cut < len(messages)
                covered, cuts = cut, cuts + 1
                messages.append(summary_note("s", SummaryPlace(len(messages), cut), {}))

            shown = window(messages, None)
            assert_each_call_has_one_result(shown)
            assert sum(map(is_summary, shown)) == bool(covered)
            kept = [each for each in messages[covered:] if not is_summary(each)]
            assert shown[-len(kept) :] == kept
            assert [each for each in messages if each.role == "user"][-1] in shown
            assert next(each for each in shown if each.role != "note").role == "user"
    assert cuts > 300


async def test_an_overflow_is_summarised_even_below_the_setting(app):
    reader = Reader(12, context=7000)
    result = await answer(reader.agent(app, compaction=Compaction(above=10**6)))
    assert (result.output, bool(reader.overflows), bool(reader.records)) == ("done", True, True)


async def test_without_compaction_an_overflow_fails_the_run(app):
    with pytest.raises(RunFailed, match=r"\(model\): too long"):
        await answer(Reader(12, context=7000).agent(app))


async def test_a_conversation_outlives_a_message_that_no_model_can_read(app):
    reader = Reader(0, context=7000)
    agent = reader.agent(app, compaction=Compaction(above=1500))
    with pytest.raises(RunFailed, match="too long"):
        await answer(agent, f"START{'x' * 100_000}END")
    assert (await answer(agent, "Never mind.")).output == "done"
    (record,) = reader.records
    assert all(part in record for part in ("START", "left out", "END"))
    assert reader.prompts[-1][-1].text == "Never mind."


async def test_a_writer_with_less_room_than_the_agents_model_misses_no_message(app):
    records = []

    def write(messages):
        if len(messages[0].text) > 2500:
            raise ModelError("too long", code="context_length_exceeded")
        records.append(messages[0].text)
        return "the gist"

    compaction = Compaction(above=2000, keep=0, model=ScriptedModel(write))
    agent = Reader(0).agent(app, compaction=compaction)
    texts = [letter * 1000 for letter in "abcdefghijkl"]
    async with app.running():
        for text in texts:
            await (await agent.start(text, conversation_id="c")).result(timeout=30)
    summarised = [text for text in texts if any(text in record for record in records)]
    assert len(summarised) >= 4
    assert summarised == texts[: len(summarised)]
    assert not any("left out" in record for record in records)


async def test_a_summary_serves_later_runs_forks_and_steps(app):
    reader = Reader(8)
    agent = reader.agent(app, compaction=Compaction(above=2000))
    lengths = []

    @agent.step(on="answer")
    async def check(ctx: Context):
        lengths.append(len(messages := await ctx.messages()))
        await ctx.complete(messages)
        return Finish()

    await answer(agent)
    async with app.running():
        await (await agent.send(await agent.fork("c"), "And?")).result(timeout=30)
    assert (len(reader.records), lengths) == (1, [15, 17])
    assert all("summary 1." in prompt[0].text for prompt in reader.prompts[-3:])


async def test_another_model_may_write_the_summary_within_the_runs_budget(app):
    reader, writer = Reader(24), Reader(0)
    compaction = Compaction(above=2000, model=ScriptedModel(writer.script, name="small"))
    with pytest.raises(RunFailed, match=r"\(budget\)"):
        await answer(reader.agent(app, compaction=compaction), budget=Budget(turns=6))
    assert (len(reader.prompts), len(reader.records), len(writer.records)) == (5, 0, 1)


async def test_an_empty_summary_is_never_stored(app):
    reader, summaries = Reader(8), [" ", "at last"]
    writer = ScriptedModel(lambda messages: summaries.pop(0))
    await answer(reader.agent(app, compaction=Compaction(above=2000, model=writer)))
    assert reader.prompts[-1][0].text.endswith("at last")


@pytest.mark.parametrize("cap", [1, 1000, None])
async def test_a_large_result_is_capped_for_the_model_and_stored_whole(app, cap):
    whole = f"START{'語' * 60_000}END"
    script = calling(("dump", {}))
    agent = Agent(app, "shop", model=ScriptedModel(script), max_result_length=cap)
    agent.tool(name="dump")(lambda: whole)
    shown = (await answer(agent)).output
    assert outline(await agent.messages("c"))[2] == ("tool", whole)
    if cap is None:
        assert shown == whole
    else:
        notice = f"\n[... {len(whole) - cap:,} of 60,008 characters are left out ...]\n"
        start, end = shown.split(notice)
        assert (whole.startswith(start), whole.endswith(end)) == (True, True)
        assert (len(start + end), len(end)) == (cap, cap // 4)


def test_wrong_settings_are_refused(app):
    model = ScriptedModel(lambda messages: "ok")
    with pytest.raises(InvalidInput, match="keep"):
        Compaction(above=1000, keep=900)
    with pytest.raises(ConfigError, match=r"Compaction\(above="):
        Agent(app, "shop", model=model, compaction=True)
    with pytest.raises(InvalidInput, match="max_result_length"):
        Agent(app, "shop", model=model, max_result_length=0)
