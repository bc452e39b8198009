"""Replies that arrive whole and are still no answer, from any kind of model."""

import pytest

from stepwell.agents.models import (
    Fallback,
    Message,
    ModelError,
    Reply,
    Request,
    ToolCall,
    Usage,
    traced_complete,
)
from stepwell.testing import ScriptedModel
from tests.agents.models.canned import FORMATS, HELLO, document, scripted, whole

CALL = ToolCall("send", {}, "1")
NOTE = Message.note("Hurry.")
AFTER_A_CALL = [*HELLO, Message.assistant("", [CALL]), Message.tool(CALL, "Sent.")]


class Own:
    def __init__(self, reply):
        self._reply = reply

    async def complete(self, messages, request):
        return self._reply


def script(reply):
    return ScriptedModel(lambda messages: reply)


@pytest.mark.parametrize("kind", [Own, script])
@pytest.mark.parametrize(
    ("reply", "messages"),
    [
        (Reply(finish="tool_calls"), AFTER_A_CALL),
        (Reply("Let me look.", finish="tool_use"), HELLO),
        (Reply("Let me look.", finish="MALFORMED_FUNCTION_CALL"), HELLO),
        (Reply("Half", finish="server_timeout"), HELLO),
        (Reply("Half", finish="in_progress"), HELLO),
        (Reply("Half", finish="unheard_of"), HELLO),
        (Reply("", [CALL], finish="error"), HELLO),
        (Reply("\n\n", finish="stop"), HELLO),
        (Reply(usage=Usage(9, 400), finish="stop"), AFTER_A_CALL),
    ],
)
async def test_no_answer_is_an_error_to_retry_or_to_fall_back_from(kind, reply, messages):
    with pytest.raises(ModelError) as raised:
        await traced_complete(kind(reply), messages, Request())
    assert (raised.value.retryable, raised.value.rate_limited) == (True, False)
    assert (await Fallback(kind(reply), Own(Reply("Whole"))).complete(messages)).text == "Whole"


@pytest.mark.parametrize(
    ("reply", "messages"),
    [
        *((Reply("Whole", finish=why), HELLO) for why in (None, "STOP", "eos", "stop_sequence")),
        (Reply("", [CALL], finish="stop"), HELLO),
        (Reply(finish="length"), HELLO),
        (Reply(finish="content_filter: SAFETY"), HELLO),
        (Reply(usage=Usage(9, 3), finish="end_turn"), AFTER_A_CALL),
        (Reply("", [], Usage(9, 403, reasoning_tokens=400), "stop"), [*AFTER_A_CALL, NOTE]),
    ],
)
async def test_an_honest_reply_is_returned(reply, messages):
    assert await traced_complete(Own(reply), messages, Request()) == reply


@pytest.mark.parametrize("finish", ["max_tokens", "sensitive"])
async def test_the_calls_of_a_cut_reply_are_not_returned(finish):
    with pytest.raises(ModelError) as raised:
        await traced_complete(Own(Reply("", [CALL], finish=finish)), HELLO, Request())
    assert (raised.value.code, raised.value.retryable) == ("truncated_tool_call", False)


@pytest.mark.parametrize("format", ["anthropic", "openai-chat"])
@pytest.mark.parametrize("finish", ["tool_calls", "unheard_of"])
async def test_a_direct_call_is_checked_too(server, format, finish):
    server.kind = FORMATS[format]
    with pytest.raises(ModelError, match="finish reason"):
        await server.reply_to(scripted(format, Reply("Half", finish=finish), stream=True))


async def test_only_the_users_own_code_may_say_nothing_and_give_no_reason(server):
    for model in (Own(Reply()), script("")):
        assert (await traced_complete(model, HELLO, Request())).text == ""
    server.answers = [whole(None, content="")]
    with pytest.raises(ModelError, match="neither text nor a tool call"):
        await traced_complete(server.model(), HELLO, Request())


async def test_a_gateways_stop_does_not_hide_a_broken_call(server):
    choice = {"message": {"content": "Let me"}, "finish_reason": "stop"}
    body = {"choices": [choice | {"native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}
    with pytest.raises(ModelError, match="broken tool call"):
        await server.reply_to(document(body))
