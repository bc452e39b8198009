"""Content that is too long for an attribute."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from stepwell.agents.models import Message, Reply, Request, ToolCall, traced_complete
from stepwell.telemetry import content, names
from stepwell.testing import ScriptedModel

TEXT = st.text() | st.text('a"\\\n\x01é', min_size=100, max_size=400)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=10,
)


def strictly(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"JSON has no {name}"))


@pytest.mark.slow
@settings(max_examples=500, deadline=None)
@given(st.lists(VALUES, max_size=4), st.integers(2, 1500))
def test_any_value_fits_any_limit_as_json(values, limit):
    for text in (content.fit(values, limit), content.fit_newest(values, limit)[0]):
        assert len(text) <= limit
        assert isinstance(strictly(text), list)


def test_a_result_stays_json_if_it_was_and_keeps_its_small_members():
    result = {"page": '"\n' * 5000, "rows": list(range(5000)), "status": 200}

    cut = content.fit(json.dumps(result), 1000)

    assert 900 < len(cut) <= 1000
    page, rows, status = strictly(cut).values()
    assert result["page"].startswith(page.removesuffix("…"))
    assert (page[-1], rows[:50], status) == ("…", result["rows"][:50], 200)
    assert content.fit("plain " * 500, 12) == "plain plain…"


@pytest.fixture(params=["ours", "variable", "argument"])
def limit(request, monkeypatch, spans):
    monkeypatch.setenv(names.CAPTURE_CONTENT_VARIABLE, "SPAN_ONLY")
    if request.param == "variable":
        monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "2000")
    limits = SpanLimits(max_span_attribute_length=2000) if request.param == "argument" else None
    provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return 100_000 if request.param == "ours" else 2000


async def test_a_long_transcript_keeps_its_newest_messages(spans, limit):
    texts = [f"{n} " + "x" * (limit // 10) for n in range(50)]

    await traced_complete(ScriptedModel(lambda _: "ok"), list(map(Message.user, texts)), Request())

    (chat,) = spans.named()
    kept = [each["parts"][0]["content"] for each in strictly(chat.attributes[names.INPUT_MESSAGES])]
    assert len(kept) >= 7
    assert kept[1:] == texts[1 - len(kept) :]
    assert chat.attributes[names.OMITTED_MESSAGES] == 50 - len(kept)


async def test_each_attribute_keeps_its_shape_when_one_value_is_too_large(spans, limit):
    huge = '"é\n' * limit
    model = ScriptedModel(lambda _: Reply(huge, [ToolCall("save", {"text": huge, "id": 7})]))
    request = Request(huge, [{"name": name, "description": huge} for name in ("save", "load")])

    await traced_complete(model, [Message.user("old"), Message.user(huge)], request)

    (chat,) = spans.named()
    keys = (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES, names.SYSTEM_INSTRUCTIONS)
    ((asked,), (answer,), (rules,)) = [strictly(chat.attributes[key]) for key in keys]
    assert (asked["role"], answer["role"]) == ("user", "assistant")
    for part in (asked["parts"][0], answer["parts"][0], rules):
        assert (part["type"], part["content"][:30]) == ("text", huge[:30])
    assert (answer["parts"][1]["name"], answer["parts"][1]["arguments"]["id"]) == ("save", 7)
    tools = strictly(chat.attributes[names.TOOL_DEFINITIONS])
    assert [tool["name"] for tool in tools] == ["save", "load"]
