import socket
import time
from email.utils import formatdate

import pytest

from stepwell.agents.models import ModelError, OpenAIChat
from stepwell.agents.models.http.failures import blames_content
from tests.agents.models.canned import HELLO, Answer, call, delta, document, events, whole

HTML = {"content-type": "text/html"}
SOON = {"retry-after": "2"}
CUT = call("refund", '{"cents": 10', index=0, id="1")
AT_LIMIT = {"prompt_tokens": 5, "completion_tokens": 16}


def error(status, /, message="no", headers=None, **fields):
    return document({"error": {"message": message, **fields}}, status, headers)


def gemini(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "37s"}]
    said = "You exceeded your current quota, please check your plan and billing details."
    return error(429, said, status="RESOURCE_EXHAUSTED", details=details)


WAIT = {
    "Gemini's minute": gemini("GenerateRequestsPerMinutePerProjectPerModel"),
    "Azure's in a 200": error(200, type="too_many_requests", code="no_capacity"),
    "Bedrock's in a stream": events({"error": {"type": "throttlingException"}}),
    "Z.ai's concurrency": error(429, code="1302"),
    "429": error(429, code="rate_limit_exceeded"),
    "429 as HTML": Answer(b"<h1>Slow down</h1>", 429, HTML),
    "429 about length": error(429, "reduce the length of the messages"),
    "402 for a while": error(402, headers=SOON),
    "in a 200": error(200, code=429),
    "in a stream": events(delta(content="h"), {"error": {"type": "rate_limit_error"}}),
}
RETRY = {
    **{str(status): error(status) for status in (408, 409, 498, 500, 502, 529)},
    "503 with a hint": error(503, headers=SOON),
    "Bedrock's stream": error(424, headers={"x-amzn-errortype": "ModelStreamErrorException:x"}),
    "told to": error(400, headers={"x-should-retry": "true"}),
    "the model's slip": error(400, code="tool_use_failed"),
    "HTML from a proxy": Answer(b"<h1>Bad \xff\0 gateway</h1>", 502, HTML),
    "HTML in a 200": Answer(b"<h1>Sign in</h1>", 200, HTML),
    "empty 200": Answer(b""),
    "no choices": document({"choices": []}),
    "only an end marker": events("[DONE]"),
    "cut body": Answer(b'{"choices": [', ending="reset"),
    "error in a 200": error(200, code=502),
    "error as a string": document({"error": "runner crashed"}),
    "error in a choice": document({"choices": [{"error": {"message": "upstream"}}]}),
    "error after the finish": events(delta("stop", content="h"), {"error": {"code": 502}}),
    "finish reason error": whole("error", content="h"),
    "garbled event": events(delta(content="h"), "{oops", delta("stop"), "[DONE]"),
}
STOP = {
    **{str(status): error(status) for status in (301, 400, 401, 402, 403, 404, 422)},
    "told not to": error(500, headers={"x-should-retry": "false"}),
    "quota": error(429, headers=SOON, type="insufficient_quota"),
    "spend limit": error(429, code="project_spend_limit_exceeded"),
    "nested spend limit": error(429, details={"error_code": "enforced_spend_limit_reached"}),
    "Gemini's day": gemini("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
    "Bedrock's day": error(429, "Too many tokens per day, please wait before trying again."),
    "Moonshot's balance": error(429, type="exceeded_current_quota_error"),
    "Z.ai's balance": error(429, code="1113"),
    "a plan's limit": error(429, type="usage_limit_reached"),
    "xAI's credits": error(429, "Your team has either used all available credits or reached"),
    "data residency": error(200, code="data_residency_mismatch"),
    "Bedrock's validation": events({"error": {"type": "validationException"}}),
    "never fits": error(429, "Request too large for m", code="rate_limit_exceeded"),
    "400 in a stream": events({"error": {"code": 400, "message": "no"}}),
    "invalid in a 200": error(200, type="invalid_request_error"),
    "cut call": whole("length", tool_calls=[CUT]),
    "cut streamed call": events(delta(tool_calls=[CUT]), delta("length"), delta("stop")),
    "cut call called finished": whole("tool_calls", AT_LIMIT, tool_calls=[CUT]),
    "emptied call": whole("tool_calls", AT_LIMIT, tool_calls=[call("refund", "{}", id="1")]),
}
CASES = [
    pytest.param(answer, verdict, id=name)
    for cases, verdict in ((WAIT, (True, True)), (RETRY, (True, False)), (STOP, (False, False)))
    for name, answer in cases.items()
]


async def failure(server, answer, **settings):
    with pytest.raises(ModelError) as raised:
        await server.reply_to(answer, **settings)
    return raised.value


@pytest.mark.parametrize(("answer", "verdict"), CASES)
async def test_a_failure_says_whether_waiting_helps(server, answer, verdict):
    raised = await failure(server, answer, max_tokens=16)
    assert (raised.retryable, raised.rate_limited) == verdict
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    "last",
    [delta("function_call_filter: MALFORMED_FUNCTION_CALL"), {"type": "error", "message": "Lost"}],
)
async def test_text_before_a_failure_does_not_pass_for_an_answer(server, last):
    assert (await failure(server, events(delta(content="Let me look"), last, "[DONE]"))).retryable


async def test_text_that_hit_the_limit_and_a_whole_call_at_it_are_replies(server):
    assert (await server.reply_to(whole("length", content="Once"))).finish == "length"
    answer = whole("tool_calls", AT_LIMIT, tool_calls=[call("a", '{"x": 1}', id="1")])
    assert (await server.reply_to(answer, max_tokens=16)).tool_calls[0].arguments == {"x": 1}


@pytest.mark.parametrize(
    "answer",
    [
        error(400, code="context_length_exceeded"),
        error(500, type="exceed_context_size_error"),
        error(400, "input length and `max_tokens` exceed context limit: 9 + 8 > 16"),
        error(400, "The input (9 tokens) is longer than the model's context length (8 tokens)."),
        events({"error": "However, the model is loaded with context length of only 8 tokens"}),
        document({"message": "Input is too long for requested model."}, 400),
        error(400, "prompt too long; exceeded max context length by 9 tokens"),
        error(400, "Invalid request: Your request exceeded model token limit: 8"),
        error(413, "Please reduce the length of the messages"),
        document([{"error": {"message": "The input token count (9) exceeds the maximum"}}], 400),
        events({"error": {"message": "This model's Maximum Context Length is 8"}}),
    ],
)
async def test_context_overflow_is_named_and_not_retried(server, answer):
    raised = await failure(server, answer)
    assert (raised.code, raised.retryable) == ("context_length_exceeded", False)


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "x", "metadata": {"raw": "the cause"}}},
        {"message": {"detail": [{"msg": "the cause"}]}},
        {"detail": "the cause"},
        [{"error": {"message": "the cause"}}],
        "the cause",
    ],
)
async def test_the_cause_is_quoted_from_any_shape_of_body(server, body):
    raised = await failure(server, document(body, 400))
    assert "the cause" in str(raised)
    assert raised.status == 400


async def test_a_long_odd_message_is_made_fit_to_store(server):
    message = str(await failure(server, error(400, "\0\ud800" + "x" * 100_000)))
    assert len(message.encode()) < 2000
    assert "\0" not in message


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        *(({"retry-after": odd}, None) for odd in ("-1", "nan", "inf", "soon", formatdate(0))),
    ],
)
async def test_retry_after_is_read(server, headers, seconds):
    assert (await failure(server, error(429, headers=headers))).retry_after == seconds


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (gemini("PerMinute"), 37),
        (error(200, "Please try again in 250ms.", code="rate_limit_exceeded"), 0.25),
        (error(429, "Please try again in 9s.", SOON), 2),
        (error(200, "Please try again in 9s.", code="server_error"), None),
    ],
)
async def test_a_rate_limit_may_name_its_wait_in_the_body(server, answer, seconds):
    assert (await failure(server, answer)).retry_after == seconds


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (error(400, "Your credit balance is too low"), "insufficient_quota"),
        (error(400, "You have reached your specified API usage limits."), "insufficient_quota"),
        (error(400, details=[{"reason": "API_KEY_INVALID"}]), "invalid_api_key"),
        (document({"error": "Incorrect API key provided"}, 400), "invalid_api_key"),
        (error(400, "x/y is not a valid model ID"), "model_not_found"),
        (error(400, "`temperature` is deprecated for this model."), None),
        (error(400, "tools.0.custom.input_schema: Field required"), None),
        (error(400, code="unsupported_parameter"), "unsupported_parameter"),
        (error(403, "Invalid signature"), None),
    ],
)
async def test_a_wrong_account_or_setting_is_not_blamed_on_the_content(server, answer, code):
    raised = await failure(server, answer)
    assert (raised.status, raised.code, blames_content(raised)) == (answer.status, code, False)


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "Could not process image", type="invalid_request_error"),
        error(200, code="image_parse_error"),
        Answer(b"<h1>Too large</h1>", 413, HTML),
    ],
)
async def test_refused_content_is_told_apart(server, answer):
    assert blames_content(await failure(server, answer))


async def test_retry_after_may_be_a_date(server):
    headers = {"retry-after": formatdate(time.time() + 36_000, usegmt=True)}
    assert 35_000 < (await failure(server, error(429, headers=headers))).retry_after <= 36_000


async def test_a_connection_dropped_before_any_reply_is_tried_three_times(server):
    dropped = Answer(b"", ending="no reply")
    assert (await server.reply_to(dropped, dropped, whole(content="hi"))).text == "hi"
    assert (await failure(server, dropped)).retryable
    assert len(server.bodies) == 6


async def test_a_closed_port_is_a_retryable_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        model = OpenAIChat("m", base_url=f"http://127.0.0.1:{reserved.getsockname()[1]}")
        with pytest.raises(ModelError, match="connection failed") as raised:
            await model.complete(HELLO)
    assert raised.value.retryable


async def test_a_stalled_stream_times_out(server):
    raised = await failure(server, events(delta(content="h"), ending="hang"), timeout=0.1)
    assert (raised.code, raised.retryable) == ("timeout", True)
