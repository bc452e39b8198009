import pytest

from stepwell.agents import Agent, Budget, RunFailed
from stepwell.agents.models import (
    Anthropic,
    Attachment,
    Message,
    ModelError,
    Reply,
    Request,
    ToolCall,
    Usage,
)
from stepwell.errors import InvalidInput
from tests.agents.models.canned import EXCHANGES, HELLO, continued, document, events, scripted

THINKING = {"type": "thinking", "thinking": "", "signature": "sig"}
USE = {"type": "tool_use", "id": "t1", "name": "a", "input": {}}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
BOX = {"id": "box", "expires_at": "2099-01-01T00:00:00Z"}


@pytest.fixture(autouse=True)
def _anthropic(server):
    server.kind = Anthropic


def text(said):
    return {"type": "text", "text": said}


def message(*content, stop="end_turn", **fields):
    usage = {"input_tokens": 5, "output_tokens": 2}
    return document({"content": content, "stop_reason": stop, "usage": usage, **fields})


def start(block, index=0):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(kind, index=0, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def ending(stop="end_turn", **usage):
    last = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    return last, {"type": "message_stop"}


async def test_blocks_go_back_in_their_order_less_those_that_would_be_refused(server):
    kept = [THINKING, text("a"), {"type": "redacted_thinking", "data": "x"}, USE, {"type": "new"}]
    reply = await server.reply_to(message(text(""), THINKING | {"signature": ""}, *kept))
    assert server.next_body(reply)["messages"][1]["content"] == kept
    assert server.next_body(reply, "another")["messages"][1]["content"] == [text("a"), USE]


async def test_interleaved_calls_and_running_totals(server):
    counts = {"input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": 1}
    reply = await server.reply_to(
        events(
            {"type": "message_start", "message": {"content": [], "usage": counts}},
            start(USE),
            start(USE | {"id": "t2"}, 1),
            start(USE | {"id": "t3"}, 2),
            delta("input_json_delta", partial_json='{"n"'),
            {"type": "ping"},
            {"type": "unheard_of"},
            delta("input_json_delta", 1, partial_json='{"n": 2}'),
            delta("input_json_delta", partial_json=": 1}"),
            delta("input_json_delta", 2, partial_json=""),
            *ending("tool_use", output_tokens=9, cache_read_input_tokens=None, input_tokens=6),
        )
    )
    assert [call.arguments for call in reply.tool_calls] == [{"n": 1}, {"n": 2}, {}]
    assert reply.usage == Usage(96, 9, cache_read_tokens=90)


async def test_text_that_was_never_announced_is_read(server):
    reply = await server.reply_to(events(delta("text_delta", text="hi"), *ending()))
    assert (reply.text, reply.usage.reported) == ("hi", False)


async def test_broken_arguments_are_not_repaired(server):
    broken = delta("input_json_delta", partial_json='{"cents": 10')
    reply = await server.reply_to(events(start(USE), broken, *ending("tool_use")))
    assert "not valid JSON" in reply.tool_calls[0].problem
    assert server.next_body(reply)["messages"][1]["content"] == [USE]


@pytest.mark.parametrize(
    ("stop", "retryable"),
    [("max_tokens", False), ("refusal", False), ("schema_enforcement_failed", True)],
)
async def test_no_call_of_a_spoilt_reply_is_returned(server, stop, retryable):
    with pytest.raises(ModelError, match=stop) as raised:
        await server.reply_to(message(USE, stop=stop))
    assert raised.value.retryable == retryable


async def test_a_refusal_is_the_text(server):
    reply = await server.reply_to(message(stop="refusal", stop_details={"explanation": "No."}))
    assert (reply.text, reply.finish) == ("No.", "refusal")


async def test_a_paused_turn_is_taken_up_again(server):
    paused = message(text("So "), SEARCH, stop="pause_turn")
    reply = await server.reply_to(paused, message(text("yes.")))
    assert (reply.text, reply.tool_calls, reply.usage) == ("So yes.", [], Usage(10, 4))
    assert server.bodies[1]["messages"][1:] == [
        {"role": "assistant", "content": [text("So "), SEARCH]}
    ]


@pytest.mark.parametrize(("limit", "requests"), [(None, 11), (5, 3)])
async def test_pauses_end_at_a_count_or_at_the_callers_limit(server, limit, requests):
    server.answers = [message(SEARCH, stop="pause_turn")]
    with pytest.raises(ModelError, match="had not ended"):
        await server.model().complete(HELLO, Request(max_tokens=limit))
    assert len(server.bodies) == requests


async def test_pauses_end_where_the_budget_does(app, server):
    usage = {"input_tokens": 40, "output_tokens": 9000}
    server.answers = [message(text("x" * 9000), SEARCH, stop="pause_turn", usage=usage)]
    agent = Agent(app, "searcher", model=server.model("claude-opus-5-6"))
    async with app.running():
        run = await agent.start("Go.", budget=Budget(tokens=15_000))
        with pytest.raises(RunFailed, match="budget"):
            await run.result(timeout=30)
    [only] = server.bodies  # What it wrote does not fit in the rest, as the next one's input.
    assert only["max_tokens"] < 15_000


async def test_a_reply_whose_text_was_changed_goes_back_as_changed(server):
    reply = await server.reply_to(message(THINKING, text("secret")))
    edited = Message("assistant", "[removed]", native=reply.native)
    assert "secret" in str(server.model().body(continued(reply), Request()))
    assert "secret" not in str(server.model().body([*HELLO, edited, *HELLO], Request()))


@pytest.mark.parametrize("stop", ["pause_turn", "compaction"])
async def test_a_pause_is_resumed_in_its_container(server, stop):
    paused = message(SEARCH, stop=stop, container=BOX)
    reply = await server.reply_to(paused, message(FOUND, USE, stop="tool_use"))
    assert [body.get("container") for body in server.bodies] == [None, "box"]
    assert server.next_body(reply)["container"] == "box"


async def test_a_container_is_named_only_while_it_is_needed(server):
    last = {"type": "message_delta", "delta": {"stop_reason": "tool_use", "container": BOX}}
    reply = await server.reply_to(events(start(USE), last, {"type": "message_stop"}))
    later = [*continued(reply), Message.assistant("Done."), *HELLO]

    def container(messages, name="m", **extra):
        return server.model(name, extra=extra).body(messages, Request()).get("container")

    assert container(continued(reply)) == "box"
    assert container(continued(reply), container={"skills": []}) == {"id": "box", "skills": []}
    assert container(continued(reply), container="mine") == "mine"
    assert container(continued(reply), "another") is container(later) is None
    assert container(later, tools=[{"type": "code_execution_20260120"}]) == "box"


async def test_a_container_that_has_expired_is_given_up_with_its_pending_calls(server):
    reply = await server.reply_to(message(SEARCH, USE, stop="tool_use", container=BOX))
    gone = document({"error": {"type": "not_found_error", "message": "Container not found"}}, 404)
    server.answers = [gone, message(text("Done."))]
    assert (await server.model().complete(continued(reply))).text == "Done."
    assert "container" not in server.bodies[-1]
    assert server.bodies[-1]["messages"][1]["content"] == [USE]


async def test_a_servers_call_and_its_result_go_back_together_or_not_at_all(server):
    asked = continued(await server.reply_to(message(SEARCH, USE, stop="tool_use")))
    answer = (await server.reply_to(message(FOUND, text("Done.")))).message

    def replies(*messages):
        sent = server.model().body(messages, Request())["messages"]
        return [each["content"] for each in sent if each["role"] == "assistant"]

    assert replies(*asked) == [[SEARCH, USE]]
    assert replies(*asked, answer, *HELLO) == [[SEARCH, USE], [FOUND, text("Done.")]]
    assert replies(*asked, *HELLO) == replies(*asked, Message.note("Hurry.")) == [[USE]]
    assert replies(Message.note("A summary."), answer, *HELLO) == [[text("Done.")]]


async def test_the_calls_of_a_model_that_the_server_replaced_are_not_run(server):
    fallback = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "other"}}
    withdrawn = {"type": "content_block_stop", "index": 2, "incomplete": True}
    before = [start(THINKING), start(USE, 1), start(text("Half"), 2), withdrawn]
    reply = await server.reply_to(
        events(*before, start(fallback, 2), start(text("Whole"), 3), *ending())
    )
    assert (reply.text, reply.tool_calls, reply.model) == ("Whole", [], "other")
    assert server.next_body(reply)["messages"][1]["content"] == [fallback, text("Whole")]


@pytest.mark.parametrize("is_error", [False, True])
def test_a_results_image_is_sent_as_an_image(server, is_error):
    call, image = ToolCall("a", {}, "t1"), Attachment.from_url("https://example.com/a.png")
    result = Message.tool(call, "Look.", is_error=is_error, attachments=[image])
    sent = server.model().body([*HELLO, Message.assistant("", [call]), result], Request())
    assert EXCHANGES["anthropic"](sent).read()[0][-1] == result
    sent["messages"][-1]["content"][0]["is_error"] = True
    with pytest.raises(InvalidInput, match="must be text"):
        EXCHANGES["anthropic"](sent).read()


@pytest.mark.parametrize(
    ("name", "settings", "limit", "thinking"),
    [
        ("claude-opus-5-6", {}, 32_000, None),
        ("claude-opus-5-6", {"effort": "max"}, 64_000, None),
        ("claude-opus-5-6", {"thinking": False}, 32_000, None),
        ("claude-opus-5-6", {"thinking": 30_000}, 38_192, "adaptive"),
        ("claude-fable-5", {"thinking": False}, 32_000, None),
        ("claude-sonnet-5-5", {"thinking": False}, 32_000, "between_tools"),
        ("claude-haiku-5-5", {"thinking": False}, 32_000, "disabled"),
        ("anthropic/claude-sonnet-4.6", {"thinking": 2000}, 32_000, "enabled"),
        ("claude-haiku-4-5-20251001", {"thinking": True}, 32_000, "enabled"),
        ("claude-sonnet-4-20250514", {"thinking": True}, 32_000, "enabled"),
        ("claude-3-haiku-20240307", {}, 4096, None),
        ("another", {"thinking": True}, 32_000, "adaptive"),
    ],
)
def test_thinking_has_room_and_the_form_that_the_model_takes(
    server, name, settings, limit, thinking
):
    model = server.model(name, **settings)
    sent = model.body(HELLO, Request())
    assert (sent["max_tokens"], sent.get("thinking", {}).get("type")) == (limit, thinking)
    assert EXCHANGES["anthropic"](sent).read()[0] == HELLO
    assert (model.identity.max_tokens, model.identity.default_max_tokens) == (None, limit)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("claude-opus-5-6", {"thinking": {"type": "disabled"}}),
        ("claude-opus-4-7", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        ("claude-haiku-4-5", {"thinking": {"type": "adaptive"}}),
        ("claude-sonnet-5", {"temperature": 0}),
        ("claude-sonnet-4-6", {"temperature": 0, "top_p": 1}),
    ],
)
def test_the_scripted_server_refuses_a_setting_that_the_model_lacks(server, name, fields):
    with pytest.raises(InvalidInput, match="this model"):
        EXCHANGES["anthropic"](server.model(name, extra=fields).body(HELLO, Request())).read()


@pytest.mark.parametrize("tier", ["fast", "priority"])
async def test_all_that_has_a_price_is_counted(server, tier):
    usage = Usage(50, 2, 10, 30, cache_write_1h_tokens=20, web_searches=3, tier=tier)
    reply = await server.reply_to(scripted("anthropic", Reply("hi", usage=usage), stream=True))
    assert (reply.usage, reply.usage.tier) == (usage, tier)


async def test_what_the_totals_do_not_say_is_worked_out(server):
    summary = {"type": "compaction", "input_tokens": 100, "output_tokens": 7}
    counts = {"input_tokens": 1, "cache_creation_input_tokens": 30, "output_tokens": 2}
    counts["iterations"] = [summary, {"type": "message", **counts}]
    reply = await server.reply_to(message(text("hi"), usage=counts), cache="1h")
    assert reply.usage == Usage(131, 9, cache_write_tokens=30, cache_write_1h_tokens=30)
