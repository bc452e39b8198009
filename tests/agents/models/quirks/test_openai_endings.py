"""How a reply in either of OpenAI's formats says why it ended."""

import pytest

from stepwell.agents.models import ModelError, OpenAIResponses
from tests.agents.models.canned import call, delta, document, events, whole
from tests.agents.models.test_openai_responses import CALL, event, response, said

REFUSAL = said("") | {"content": [{"type": "refusal", "refusal": "No."}]}


def because(reason, status="incomplete"):
    return response(said("So"), status=status, incomplete_details={"reason": reason})


def both_ways(ending):
    return document(ending), events(event(ending["status"], response=ending))


@pytest.mark.parametrize(
    ("ending", "finish"),
    [
        (because("content_filter"), "content_filter"),
        (because("content_filter", status="completed"), "content_filter"),
        (because("max_output_tokens"), "incomplete"),
        (response(said("So", status="incomplete")), "incomplete"),
        (response(REFUSAL), "refusal"),
    ],
)
async def test_a_response_that_was_stopped_says_by_what(server, ending, finish):
    server.kind = OpenAIResponses
    for answer in both_ways(ending):
        reply = await server.reply_to(answer)
        assert (reply.finish, reply.truncated) == (finish, finish == "incomplete")


@pytest.mark.parametrize(
    "answers",
    [
        both_ways(because("max_messages")),
        both_ways(because("reasoning_deadline_exceeded")),
        both_ways(response(said("Let me look.", phase="commentary"))),
        both_ways(response(CALL | {"status": "in_progress", "arguments": ""})),
        [document(response(said("So"), status="requires_action"))],
        [events(event("failed", response=response(said("So"))))],
    ],
)
async def test_a_response_that_is_not_finished_is_no_answer(server, answers):
    server.kind = OpenAIResponses
    for answer in answers:
        with pytest.raises(ModelError) as raised:
            await server.reply_to(answer)
        assert raised.value.retryable


async def test_a_refusal_in_chat_is_marked(server):
    for answer in (whole(refusal="No."), events(delta(refusal="No."), delta("stop"))):
        reply = await server.reply_to(answer)
        assert (reply.text, reply.finish) == ("No.", "refusal")


@pytest.mark.parametrize("finish", ["tool_calls", "error", "overheated"])
async def test_a_closing_stop_does_not_hide_an_earlier_reason(server, finish):
    with pytest.raises(ModelError, match=finish):
        await server.reply_to(events(delta(finish, content="So"), delta("stop"), "[DONE]"))


async def test_arguments_may_come_only_in_their_closing_event(server):
    server.kind = OpenAIResponses
    answer = events(
        event("output_item.added", item=CALL | {"arguments": "", "status": "in_progress"}),
        event("function_call_arguments.done", item_id="fc_1", arguments='{"n": 1}'),
        event("completed"),
    )
    assert (await server.reply_to(answer)).tool_calls[0].arguments == {"n": 1}


async def test_the_tier_and_the_searches_are_reported(server):
    chunk = delta("tool_calls", tool_calls=[call("a", "{}")]) | {"service_tier": "flex"}
    assert (await server.reply_to(events(chunk))).usage.tier == "flex"
    server.kind = OpenAIResponses
    work = [{"type": "web_search_call", "action": {"type": t}} for t in ("search", "open_page")]
    ending = response(*work, said("hi"), service_tier="priority")
    usage = (await server.reply_to(document(ending))).usage
    assert (usage.tier, usage.web_searches) == ("priority", 1)
