import json

import pytest
from opentelemetry.trace import SpanKind, StatusCode

from stepwell.agents.models import Message, ModelError, Reply, Request, Usage, traced_complete
from stepwell.errors import InvalidInput
from stepwell.telemetry import genai, names
from stepwell.testing.scripted_model import ScriptedModel
from tests.agents.models.canned import HELLO, delta, document, events

ANSWER = Reply("private answer", usage=Usage(9, 4))


class Own:
    async def complete(self, transcript, request):
        return ANSWER


class Twice:
    async def complete(self, messages, request):
        model = ScriptedModel(lambda _: ANSWER)
        await model.complete(messages, request)
        return await model.complete(messages, request)


class Wrapper:
    async def complete(self, messages, request):
        return await ScriptedModel(lambda _: ANSWER).complete(messages, request)


def tokens(metrics):
    counted = {"input": 0, "output": 0}
    for point in metrics.points(names.TOKEN_USAGE):
        counted[point.attributes[names.TOKEN_TYPE]] += point.sum
    return counted["input"], counted["output"]


async def test_a_call_has_one_span_and_its_metrics(server, spans, metrics):
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "num_cached_tokens": 3}
    last = {"id": "r1", "model": "m-2", "usage": usage}
    server.answers = [events(delta("stop", content="hi"), last, "[DONE]")]
    genai.conversation_id.set("c1")
    await traced_complete(server.model(stream=True, max_tokens=50), HELLO, Request("Be brief."))
    [span] = spans.named()
    assert (span.name, span.kind) == ("chat m", SpanKind.CLIENT)
    assert span.status.status_code is StatusCode.UNSET
    attributes = dict(span.attributes)
    assert attributes.pop("gen_ai.response.time_to_first_chunk") >= 0
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.conversation.id": "c1",
        "gen_ai.request.model": "m",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.stream": True,
        "gen_ai.response.id": "r1",
        "gen_ai.response.model": "m-2",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 4,
        "gen_ai.usage.cache_read.input_tokens": 3,
        "openai.api.type": "chat_completions",
        "server.address": "127.0.0.1",
        "server.port": server.port,
    }
    assert tokens(metrics) == (9, 4)
    for name in (names.MODEL_DURATION, names.MODEL_FIRST_CHUNK):
        assert [point.count for point in metrics.points(name)] == [1]


async def test_a_span_has_what_this_request_asked_for(server, spans):
    request = Request(output_schema={"type": "object"}, max_tokens=20)
    await server.model(max_tokens=50, effort="low").complete(HELLO, request)
    asked = ("request.max_tokens", "request.reasoning.level", "output.type")
    assert [spans.named()[0].attributes[f"gen_ai.{name}"] for name in asked] == [20, "low", "json"]


async def test_output_tokens_include_thinking_that_the_provider_leaves_out(spans, metrics):
    model = ScriptedModel(lambda _: Reply("hi", usage=Usage(9, 4, unlisted_tokens=7)))
    await model.complete(HELLO)
    assert spans.named()[0].attributes["gen_ai.usage.output_tokens"] == 11
    assert tokens(metrics) == (9, 11)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (ScriptedModel(lambda _: ANSWER), ["chat scripted"]),
        (Own(), ["chat Own"]),
        (Wrapper(), ["chat scripted"]),
        (Twice(), ["chat scripted"] * 2),
    ],
)
async def test_each_call_is_counted_once_whatever_the_class(spans, metrics, model, expected):
    await traced_complete(model, HELLO, Request())
    assert [span.name for span in spans.named()] == expected
    assert tokens(metrics) == (9 * len(expected), 4 * len(expected))


async def test_metrics_need_no_tracer(metrics):
    await traced_complete(Own(), HELLO, Request())
    assert tokens(metrics) == (9, 4)


async def test_a_model_that_returns_no_reply_is_named():
    class Sloppy:
        async def complete(self, messages, request):
            return "hi"

    with pytest.raises(InvalidInput, match=r"Sloppy\.complete must return a Reply"):
        await traced_complete(Sloppy(), HELLO, Request())


async def test_missing_usage_is_not_reported_as_zero(server, spans, metrics):
    await server.model().complete(HELLO)
    assert names.INPUT_TOKENS not in spans.named()[0].attributes
    assert metrics.points(names.TOKEN_USAGE) == []


async def test_a_failure_is_typed_and_its_message_is_content(server, spans, metrics):
    with pytest.raises(ModelError):
        await server.reply_to(document({"error": {"message": "private"}}, 503))
    [span], [point] = spans.named(), metrics.points(names.MODEL_DURATION)
    assert span.status.status_code is StatusCode.ERROR
    assert span.attributes["error.type"] == point.attributes["error.type"] == "503"
    assert "private" not in span.to_json()


@pytest.mark.parametrize(
    ("setting", "recorded"),
    [("", False), ("true", False), ("EVENT_ONLY", False), ("span_only", True)],
)
async def test_content_is_recorded_only_on_request(spans, monkeypatch, setting, recorded):
    monkeypatch.setenv(names.CAPTURE_CONTENT_VARIABLE, setting)
    request = Request("private rules", [{"name": "t", "description": "private tool"}])
    await traced_complete(Own(), [Message.user("private \ud800")], request)
    (chat,) = spans.named()
    assert chat.to_json().count("private") == (4 if recorded else 0)
    if recorded:
        assert json.loads(chat.attributes[names.INPUT_MESSAGES].encode()) == [
            {"role": "user", "parts": [{"type": "text", "content": "private ?"}]}
        ]


def test_a_runs_duration_is_recorded(metrics):
    genai.record_run_duration("support", 3.0, None)
    [point] = metrics.points(names.AGENT_DURATION)
    assert point.sum == 3.0
    assert point.attributes == {names.GEN_AI_OPERATION: "invoke_agent", names.AGENT_NAME: "support"}
