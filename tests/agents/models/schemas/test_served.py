"""Fitted schemas on their way through a server and back."""

import pytest

from stepwell.agents import Message, ModelError, Reply, Request, ToolCall, ToolSpec
from stepwell.testing import ScriptedServer
from stepwell.testing.schema_rules import anthropic_refusal, openai_refusal
from tests.agents.models.canned import FORMATS, HELLO
from tests.agents.models.schemas.test_fitting import NUMBER, TEXT, having


@pytest.mark.parametrize("kind", FORMATS.values())
async def test_claude_knows_a_parameter_by_an_alias_and_the_tool_by_its_name(kind):
    schema = having(**{"filter[id]": TEXT, "filter_id": NUMBER, "城市": TEXT})
    request = Request(tools=[ToolSpec("find", "", schema | {"required": ["城市"]})])
    sent = {"filter_id_1": "a", "filter_id": 1, "parameter": "b"}
    seen = []

    def script(messages, request):
        seen.append((messages, request.tools[0].parameters))
        return Reply(tool_calls=[ToolCall("find", sent)])

    with ScriptedServer(script) as server:
        model = kind("claude-5", base_url=server.base_url)
        reply = await model.complete(HELLO, request)
        (call,) = reply.tool_calls
        await model.complete([*HELLO, reply.message, Message.tool(call, "ok")], request)
    assert call.arguments == {"filter[id]": "a", "filter_id": 1, "城市": "b"}
    messages, offered = seen[1]
    assert messages[1].tool_calls[0].arguments == sent
    assert (list(offered["properties"]), offered["required"]) == (list(sent), ["parameter"])
    assert "城市" in offered["properties"]["parameter"]["description"]
    assert server.refusals == []


@pytest.mark.parametrize("kind", FORMATS.values())
async def test_a_schema_that_the_server_will_not_enforce_goes_in_the_instructions(kind):
    def script(messages, request):
        if request.output_schema or request.tools[0].strict:
            raise ModelError("The compiled grammar is too large.", status=400)
        return request.instructions

    schema = having(size=NUMBER) | {"required": ["size"]}
    request = Request("Count.", [ToolSpec("t", "", schema, strict=True)], output_schema=schema)
    with ScriptedServer(script) as server:
        reply = await kind("m", base_url=server.base_url).complete(HELLO, request)
    assert reply.text.startswith("Count.")
    assert '"size"' in reply.text
    assert len(server.requests) == 2


@pytest.mark.parametrize("kind", FORMATS.values())
async def test_an_output_that_is_no_object_goes_in_the_instructions(kind):
    with ScriptedServer(lambda messages, request: request.instructions) as server:
        model = kind("m", base_url=server.base_url)
        reply = await model.complete(HELLO, Request(output_schema={"type": "array"}))
    assert reply.text.endswith('{"type": "array"}')


@pytest.mark.parametrize(
    ("schema", "by_openai", "by_anthropic"),
    [
        (having(a=TEXT), "", ""),
        (having() | {"anyOf": [{}]}, "top level", "top level"),
        ({"properties": {}}, "type object", "type object"),
        (having(a={"type": "array"}), "missing items", ""),
        ({"type": "object"}, "missing properties", ""),
        (having(a={"pattern": "(?=a)"}), "lookaround", ""),
        (having(a={"items": [TEXT]}), "2020-12", "2020-12"),
        (having(**{"a b": TEXT}), "", "property keys"),
    ],
)
def test_the_scripted_rules_refuse_what_providers_do(schema, by_openai, by_anthropic):
    for refusal, expected in (
        (openai_refusal([{"parameters": schema}], {}), by_openai),
        (anthropic_refusal([{"input_schema": schema}], None), by_anthropic),
    ):
        assert expected in refusal
        assert bool(refusal) == bool(expected)
