"""The scripted server refuses what providers do. Each case spoils a request that it accepts."""

import copy

import httpx
import pytest

from stepwell.agents.models import Message, Reply, Request, ToolCall
from stepwell.testing import ScriptedServer
from tests.agents.models.canned import FORMATS, HELLO, REASONING

PATHS = {
    "openai-chat": "chat/completions",
    "openai-responses": "responses",
    "anthropic": "messages",
}
USER = {"role": "user", "content": "hi"}
TEXT = {"type": "text", "text": "hi"}
OPEN = {"type": "object", "properties": {"a": {"type": "string"}}}

# Each is given the body and its list: a user turn, signed reasoning with a call, and the result.
SPOILERS = {
    "openai-chat": [
        ("at least one message", lambda b, m: m.clear()),
        ("have no result", lambda b, m: m.pop()),
        ("have no result", lambda b, m: m.insert(2, USER)),
        ("answers no open call", lambda b, m: m.pop(1)),
        ("answers no open call", lambda b, m: m.append(m[2])),
        ("content must be", lambda b, m: m[2].update(content=None)),
        ("not valid JSON", lambda b, m: m[1]["tool_calls"][0]["function"].update(arguments='{"x')),
        ("an id of its own", lambda b, m: m[1]["tool_calls"].extend(m[1]["tool_calls"])),
        ("needs content", lambda b, m: m.append({"role": "assistant", "content": ""})),
        ("thought signature", lambda b, m: m[1].update(reasoning_content="other")),
        (
            "additionalProperties",
            lambda b, m: b.update(
                response_format={"json_schema": {"strict": True, "schema": OPEN}}
            ),
        ),
    ],
    "openai-responses": [
        ("have no result", lambda b, m: m.pop()),
        ("have no result", lambda b, m: m.insert(3, USER)),
        ("answers no open call", lambda b, m: m[3].update(call_id=m[2]["id"])),
        ("an id of its own", lambda b, m: m[2].update(call_id="")),
        ("not valid JSON", lambda b, m: m[2].update(arguments='{"x')),
        ("invalid_encrypted_content", lambda b, m: m[1].update(encrypted_content="other")),
        ("invalid_encrypted_content", lambda b, m: b.update(model="other")),
        ("not found", lambda b, m: m[1].pop("encrypted_content")),
        ("item that followed", lambda b, m: m.pop(2)),
        ("item that followed", lambda b, m: m[2].pop("id")),
        ("unknown type", lambda b, m: m[0].update(content=[TEXT])),
    ],
    "anthropic": [
        ("max_tokens is required", lambda b, m: b.pop("max_tokens")),
        ("below max_tokens", lambda b, m: b.update(max_tokens=1024)),
        ("have no result", lambda b, m: m.pop()),
        ("have no result", lambda b, m: m.insert(2, USER)),
        ("answers no open call", lambda b, m: m.pop(1)),
        ("come before all else", lambda b, m: m[2]["content"].insert(0, TEXT)),
        ("empty or blank", lambda b, m: m[2]["content"].append(TEXT | {"text": " "})),
        ("not empty", lambda b, m: m.append(USER | {"content": []})),
        ("empty list", lambda b, m: m[2]["content"][0].update(content=[])),
        ("end with a user", lambda b, m: m.append({"role": "assistant", "content": "So"})),
        ("must be an object", lambda b, m: m[1]["content"][1].update(input="{}")),
        ("does not match", lambda b, m: m[1]["content"][1].update(id="a.b")),
        ("must be unique", lambda b, m: m.append(m[1] | {"content": m[1]["content"][1:]})),
        ("Invalid `signature`", lambda b, m: m[1]["content"][0].update(thinking="other")),
        ("Invalid `signature`", lambda b, m: m[1]["content"][0].update(signature="")),
        ("different conversation", lambda b, m: b.update(system="New rules.")),
        ("different conversation", lambda b, m: m[0].update(content="edited")),
        ("cache_control", lambda b, m: m[2]["content"].extend([TEXT | {"cache_control": 1}] * 5)),
        ("additionalProperties", lambda b, m: b.update(output_config={"format": {"schema": OPEN}})),
    ],
}


@pytest.mark.parametrize("format", FORMATS)
async def test_the_server_refuses_what_a_provider_would(format):
    with (
        ScriptedServer(lambda _: Reply(tool_calls=[ToolCall("a", {"x": 1})])) as server,
        httpx.Client(base_url=server.base_url, trust_env=False, verify=False) as client,
    ):
        model = FORMATS[format]("m", base_url=server.base_url, **REASONING[format])
        stored = (await model.complete(HELLO)).message.to_json()

        def sound_body():
            asked = Message.from_json(copy.deepcopy(stored))
            return model.body([*HELLO, asked, Message.tool(asked.tool_calls[0], "ok")], Request())

        assert client.post(PATHS[format], json=sound_body()).status_code == 200
        for complaint, spoil in SPOILERS[format]:
            body = sound_body()
            spoil(body, body.get("messages") or body["input"])
            response = client.post(PATHS[format], json=body)
            assert response.status_code == 400, complaint
            assert complaint in response.json()["error"]["message"] == server.refusals[-1]
            assert server.requests[-1] == body
