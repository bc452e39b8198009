"""What a tool returns reaches the model whole, with its files as files."""

import asyncio
import io
import itertools
import sqlite3
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field, field_serializer, field_validator

from stepwell.agents import Agent, Anthropic, Attachment, Message, ToolError
from stepwell.agents.steps.results.result import MAX_TEXT_BYTES, result_of
from stepwell.agents.steps.results.unpacking import Unpacked
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.scripts import calling

PNG = b"\x89PNG\r\n\x1a\n" + b"\xff" * 30
CHART = Attachment.from_bytes(PNG, "image/png", name="chart.png")
UNNAMED = Attachment.from_bytes(PNG, "image/png")
LABEL = "[attachment 1: chart.png]"


class Report(BaseModel):
    pages: list[Attachment]
    draft: Attachment = Field(UNNAMED, exclude=True)


@dataclass
class Scan:
    image: bytes


def result(value):
    return result_of("tool", Unpacked(value))[:3]


async def told(agent):
    """The results of a run's tool calls."""
    async with agent.app.running():
        run = await agent.start("go")
        await run.result(timeout=30)
        return [each for each in await agent.messages(run.conversation_id) if each.role == "tool"]


@pytest.mark.parametrize(
    ("value", "text", "files"),
    [
        (CHART, LABEL, [CHART]),
        (("Sales.", CHART), f"Sales.\n{LABEL}", [CHART]),
        ([CHART, UNNAMED], f"{LABEL}\n[attachment 2: file.png]", [CHART, UNNAMED]),
        ({"n": 1, "of": [CHART, CHART]}, f'{{"n":1,"of":["{LABEL}","{LABEL}"]}}', [CHART]),
        (Report(pages=[CHART]), f'{{"pages":["{LABEL}"]}}', [CHART]),
        (Message.user("Sales.", [CHART]), f"Sales.\n{LABEL}", [CHART]),
        ([Message.user("", [CHART])], f'[{{"role":"user","attachments":["{LABEL}"]}}]', [CHART]),
        (PNG, "[attachment 1: file.png]", [UNNAMED]),
        (io.BytesIO(PNG), "[attachment 1: file.png]", [UNNAMED]),
        (Scan(PNG), '{"image":"[attachment 1: file.png]"}', [UNNAMED]),
        ("né".encode(), "né", []),
        ({"digest": b"\xff\x00"}, '{"digest":"0xff00"}', []),
        (b"\xff" * 1000, "[1,000 bytes of application/octet-stream cannot be shown]", []),
        (iter([CHART]), LABEL, [CHART]),
        ({"a": map(str, range(2)), "b": {"k": 1}.keys()}, '{"a":["0","1"],"b":["k"]}', []),
        (["a", "b"], '["a","b"]', []),
        (
            Attachment.from_bytes(b"a,b", "text/csv", name="t.csv"),
            '[attachment 1: t.csv]\n\n<file name="t.csv">\na,b\n</file>',
            [],
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_files_are_taken_out_of_a_value_wherever_they_are(value, text, files):
    assert result(value) == (text, files, False)


def test_a_text_past_the_limit_keeps_its_start_and_its_end():
    text, _, is_error = result("start" + "\0" * 4_000_000 + "end")
    assert (text[:5], text[-3:], is_error) == ("start", "end", False)
    assert "of 4,000,008 characters are left out" in text
    assert MAX_TEXT_BYTES * 0.9 < text.count("\0") * len(r"\u0000") < MAX_TEXT_BYTES


def test_a_file_that_does_not_fit_costs_only_itself():
    large = [Attachment("image/png", letter * 36_000_000, name=letter) for letter in "AB"]
    text, files, _ = result([*large, CHART])
    assert [file.name for file in files] == ["A", "chart.png"]
    assert "[B is too large to be shown]" in text


def test_an_endless_iterator_is_read_only_up_to_the_limit():
    assert "the rest was not read" in result(itertools.repeat("x" * 100_000))[0][-100:]


def test_a_value_that_holds_itself_is_an_error_result():
    value = []
    value.append(value)
    failed = result_of("tool", Unpacked(value))
    assert (failed.is_error, type(failed.cause)) == (True, RecursionError)


async def test_an_iterator_is_read_as_part_of_its_call(app):
    calls = [(name, {}) for name in ("rows", "stream", "refuses", "in_group", "flaky")]
    agent, attempts = Agent(app, "shop", model=ScriptedModel(calling(*calls))), itertools.count()

    @agent.tool
    def rows():
        conn = sqlite3.connect(":memory:")  # Only this thread may use it.

        def read():
            yield from conn.execute("values (1), (2)")
            conn.close()

        return read()

    @agent.tool
    async def stream():
        async def pages():
            yield "Sales."
            yield CHART

        return pages()

    @agent.tool
    async def refuses():
        def lines():
            yield 1
            raise ToolError("the file is locked")

        return lines()

    @agent.tool
    async def in_group():
        async def refuse():
            raise ToolError("no")

        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    @agent.tool(backoff=lambda attempt, error: 0)
    async def flaky():
        return (1 // attempt for attempt in [next(attempts)])

    results = await told(agent)
    texts = ["[[1],[2]]", f"Sales.\n{LABEL}", "Error: the file is locked", "Error: no", "[1]"]
    assert [each.text for each in results] == texts
    assert results[1].attachments == (CHART,)


async def test_a_provider_gets_an_image_as_an_image_and_a_note_for_what_it_cannot_take(app):
    seen = []

    def script(messages):
        seen[:] = messages
        return calling(("record", {}))(messages)

    with ScriptedServer(script) as server:
        model = Anthropic("scripted", base_url=server.base_url, api_key="scripted")
        agent = Agent(app, "shop", model=model)

        @agent.tool
        async def record():
            return [CHART, Attachment.from_bytes(b"sound", "audio/wav")]

        await told(agent)
    assert [file.content for file in seen[-1].attachments] == [PNG]
    assert "cannot be shown" in seen[-1].text


async def test_only_a_tool_errors_text_leaves_the_code_around_a_tool(app, caplog):
    class Order(BaseModel):
        id: int

        @field_validator("id")
        @classmethod
        def known(cls, id):
            if id == 0:
                raise ToolError("there is no order 0")
            return id

        @field_serializer("id")
        def written(self, id):
            raise ValueError("key=s3cret")

    def rule(order):
        if order.id == 1:
            raise ToolError("order 1 is closed")
        return False

    calls = [("echo", {"order": {"id": id}}) for id in range(3)]
    agent = Agent(app, "shop", model=ScriptedModel(calling(*calls)))

    @agent.tool(approval=rule)
    async def echo(order: Order):
        return order

    assert [each.text for each in await told(agent)] == [
        "Error: there is no order 0",
        "Error: order 1 is closed",
        "Error: the tool ran, but its result cannot be stored as JSON.",
    ]
    assert "key=s3cret" in caplog.text
