import pytest

from stepwell.agents.models import ModelError, OpenAIResponses, Request
from tests.agents.models.canned import HELLO, document, events

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "blob"}
CALL = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "c1",
    "name": "a",
    "arguments": '{"n": 1}',
}


@pytest.fixture(autouse=True)
def _responses(server):
    server.kind = OpenAIResponses


def said(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def response(*output, **fields):
    return {"status": "completed", "output": output, **fields}


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


async def test_items_go_back_whole_and_before_their_results(server):
    output = [REASONING, said("Looking.", phase="commentary"), CALL | {"namespace": "shop"}]
    reply = await server.reply_to(document(response(*output)))
    result = {"type": "function_call_output", "call_id": "c1", "output": "done"}
    assert server.next_body(reply)["input"][1:] == [*output, result]


@pytest.mark.parametrize(
    "output", [[said("hi"), REASONING], [REASONING | {"encrypted_content": None}, said("hi")]]
)
async def test_reasoning_that_would_be_refused_is_not_sent_back(server, output):
    reply = await server.reply_to(document(response(*output)))
    sent = server.next_body(reply)["input"][1:]
    assert sent == [{"type": "message", "role": "assistant", "content": "hi"}]


@pytest.mark.parametrize(
    "stream",
    [
        [event("completed", response=response(said("hi"), CALL))],
        [
            event("output_item.done", output_index=1, item=CALL),
            event("output_item.done", output_index=0, item=said("hi")),
            event("completed", response=response()),
            "[DONE]",
        ],
        [
            event("output_text.delta", delta="h"),
            event("output_text.delta", delta="i"),
            event("output_item.added", item=CALL | {"arguments": ""}),
            event("function_call_arguments.delta", item_id="fc_1", delta='{"n": 1}'),
            event("done"),
        ],
    ],
    ids=["only the last event", "only whole items", "only deltas"],
)
async def test_any_one_source_of_items_is_enough(server, stream):
    reply = await server.reply_to(events(*stream))
    assert (reply.text, [(c.id, c.arguments) for c in reply.tool_calls]) == (
        "hi",
        [("c1", {"n": 1})],
    )


async def test_commentary_is_left_out_of_a_typed_answer(server):
    output = said("Well. ", phase="commentary"), said("{}", phase="final_answer")
    assert (await server.reply_to(document(response(*output)))).text == "Well. {}"
    reply = await server.model().complete(HELLO, Request(output_schema={"type": "object"}))
    assert reply.text == "{}"


async def test_a_refusal_is_the_text(server):
    refusal = said("") | {"content": [{"type": "refusal", "refusal": "No."}]}
    assert (await server.reply_to(document(response(refusal)))).text == "No."


async def test_an_incomplete_text_is_marked(server):
    assert (await server.reply_to(document(response(said("So"), status="incomplete")))).truncated


@pytest.mark.parametrize(
    ("used", "fields", "truncated"),
    [(4, {}, True), (3, {}, False), (4, {"incomplete_details": None}, False)],
)
async def test_a_server_that_cannot_report_a_cut_is_judged_by_its_count(
    server, used, fields, truncated
):
    answer = document(response(said("Once upon"), usage={"output_tokens": used}, **fields))
    assert (await server.reply_to(answer, max_tokens=4)).truncated == truncated


@pytest.mark.parametrize(
    ("ending", "code", "retryable"),
    [
        (response(status="failed", error={"code": "server_error"}), "server_error", True),
        (response(status="failed", error={"code": "invalid_prompt"}), "invalid_prompt", False),
        (response(said("So"), status="cancelled"), "cancelled", True),
        (response(CALL, status="incomplete"), "truncated_tool_call", False),
        (response(CALL | {"status": "incomplete"}), "truncated_tool_call", False),
    ],
)
async def test_a_response_that_did_not_end_well_is_an_error(server, ending, code, retryable):
    for answer in (document(ending), events(event(ending["status"], response=ending))):
        with pytest.raises(ModelError) as raised:
            await server.reply_to(answer)
        assert (raised.value.code, raised.value.retryable) == (code, retryable)


@pytest.mark.parametrize("kind", ["custom_tool_call", "mcp_approval_request"])
async def test_a_reply_that_waits_for_another_kind_of_result_is_no_answer(server, kind):
    with pytest.raises(ModelError, match=f"ends in a {kind}"):
        await server.reply_to(document(response(said("Running it."), {"type": kind})))
