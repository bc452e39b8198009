"""What is sent. Models that name a vendor's host are only asked for their body."""

import json
import re

import pytest

from stepwell.agents.models import Message, OpenAIChat, Request, ToolCall, ToolSpec
from stepwell.errors import ConfigError, InvalidInput
from tests.agents.models.canned import HELLO, call, whole

CALL = ToolCall("lookup", {"order": 7}, "call_1")
EXCHANGE = [*HELLO, Message.assistant("", [CALL]), Message.tool(CALL, "shipped")]
WITH_TOOL = Request("Be brief.", [ToolSpec("lookup", "Find it.", {"type": "object"})])


def body(base_url="http://localhost/v1", messages=HELLO, request=WITH_TOOL, **settings):
    return OpenAIChat("m", base_url=base_url, **settings).body(messages, request)


async def test_only_what_was_set_is_sent(server):
    await server.model().complete(HELLO)
    assert server.bodies == [{"model": "m", "messages": [{"role": "user", "content": "hello"}]}]
    assert server.heads[0].startswith("POST /v1/chat/completions ")


async def test_a_tool_exchange_with_every_setting(server):
    model = server.model(stream=True, max_tokens=9, temperature=0, extra={"seed": 1})
    await model.complete(EXCHANGE, WITH_TOOL)
    function = {"name": "lookup", "arguments": '{"order":7}'}
    parameters = {"type": "object", "properties": {}}
    tool = {"name": "lookup", "description": "Find it.", "parameters": parameters}
    assert server.bodies[0] == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "hello"},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "call_1", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": "call_1", "content": "shipped"},
        ],
        "tools": [{"type": "function", "function": tool}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 9,
        "temperature": 0,
        "seed": 1,
    }


@pytest.mark.parametrize(
    ("host", "field"),
    [
        ("api.openai.com", "max_completion_tokens"),
        ("tenant.openai.azure.com", "max_completion_tokens"),
        ("api.mistral.ai", "max_tokens"),
    ],
)
def test_the_output_limit_has_the_name_that_the_host_knows(host, field):
    assert [name for name in body(f"https://{host}/v1", max_tokens=9) if "max" in name] == [field]


def test_extra_can_remove_a_field():
    assert "stream_options" not in body(stream=True, extra={"stream_options": None})


def test_notes_keep_turns_alternating_and_never_part_a_call_from_its_result():
    note = Message.note("n")
    sent = body(messages=[*HELLO, note, EXCHANGE[1], note, EXCHANGE[2], *HELLO])["messages"]
    assert [m["role"] for m in sent] == ["system", "user", "assistant", "tool", "user"]
    assert sent[1]["content"] == "hello\n\n<note>\nn\n</note>"
    assert sent[4]["content"] == "<note>\nn\n</note>\n\nhello"


def test_an_empty_assistant_turn_is_left_out():
    sent = body(messages=[*HELLO, Message.assistant(""), *HELLO])["messages"]
    assert [m["role"] for m in sent] == ["system", "user", "user"]


def test_mistral_gets_short_ids_and_no_user_turn_after_a_result():
    sent = body("https://api.mistral.ai/v1", [*EXCHANGE, *HELLO], stream=True)
    _, _, asked, result, bridge, _ = sent["messages"]
    assert re.fullmatch("[a-z0-9]{9}", result["tool_call_id"])
    assert asked["tool_calls"][0]["id"] == result["tool_call_id"]
    assert bridge["role"] == "assistant"
    assert "stream_options" not in sent


async def test_reasoning_content_is_filled_in_where_a_server_needs_it(server):
    assert body("https://api.deepseek.com", EXCHANGE)["messages"][2]["reasoning_content"] == ""
    thought = await server.reply_to(whole(content="hi", reasoning_content="hm"))
    messages = [*EXCHANGE, thought.message, *HELLO]
    here, elsewhere = body(server.url, messages), body(messages=messages)
    assert [m.get("reasoning_content") for m in here["messages"][2:5:2]] == ["", "hm"]
    assert "reasoning_content" not in json.dumps(elsewhere)


async def test_an_invented_tool_name_goes_back_in_a_form_that_is_accepted(server):
    reply = await server.reply_to(whole(tool_calls=[call("functions.a b", "{}"), call("", "{}")]))
    sent = (await server.sent_back(reply))["tool_calls"]
    assert [c["function"]["name"] for c in sent] == ["functions_a_b", "unnamed"]


async def test_lone_surrogates_are_replaced_even_inside_arguments(server):
    reply = await server.reply_to(
        whole(content="\0\ud800", tool_calls=[call("a", '{"x": "\\ud800"}', id="1")])
    )
    sent = await server.sent_back(reply)
    assert sent["content"] == "\0\ufffd"
    assert json.loads(sent["tool_calls"][0]["function"]["arguments"]) == {"x": "\ufffd"}


def test_a_transcript_of_dicts_is_refused():
    with pytest.raises(InvalidInput, match=r"Message\.user"):
        body(messages=[{"role": "user", "content": "hi"}])


@pytest.mark.parametrize(
    "settings",
    [{"base_url": "localhost:8080"}, {"max_tokens": 0}, {"timeout": 0}, {"extra": {"a": {1}}}],
)
def test_wrong_settings_are_refused_at_once(settings):
    with pytest.raises(ConfigError):
        OpenAIChat("m", **settings)
