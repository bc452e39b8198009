"""What Claude and Bedrock need beyond what Pydantic AI does for them."""

import asyncio
import threading
import traceback

import anyio.to_thread
import pytest
from pydantic_ai.models.test import TestModel

from stepwell import ConfigError
from stepwell.agents import (
    Agent,
    Attachment,
    Budget,
    Message,
    Reply,
    Request,
    RunFailed,
    ToolCall,
    ToolSpec,
)
from stepwell.pydantic_ai import PydanticModel
from stepwell.testing import ScriptedServer
from tests.pydantic_ai.models.clouds import AWS_KEYS, Refuses, Says
from tests.pydantic_ai.models.test_model import HELLO, failure_of, sdk_model
from tests.support.draining import drain

pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

FIELDS = "bedrock_additional_model_requests_fields"
THINKING = {"type": "enabled", "budget_tokens": 10_000}
ODD = ToolSpec(
    "find",
    parameters={
        "type": "object",
        "properties": {"filter[id]": {"type": "string"}, "name": {"type": "string"}},
        "oneOf": [{"required": ["filter[id]"]}, {"required": ["name"]}],
    },
)


async def test_a_file_that_is_not_downloaded_is_free_and_then_left_out(app, sql, cloud):
    agent = Agent(app, "viewer", model=PydanticModel(cloud.model("bedrock")))
    picture = Message.user("see", [Attachment.from_url(f"{cloud.url}/a.png")])
    run = await agent.start(picture, budget=Budget(dollars=5))
    await drain(app, raise_errors=False)
    with pytest.raises(RunFailed, match="could not be downloaded"):
        await run.result()
    assert (cloud.sent, sql("select * from model_usage")) == ([], [])

    cloud.answers.append(Says("Fine."))
    later = await agent.send(run.conversation_id, "never mind")
    await drain(app)
    assert (await later.result()).output == "Fine."
    assert "left out" in str(cloud.sent[0].body)


async def test_any_failure_before_sending_is_known_as_unsent(cloud):
    error = await failure_of(PydanticModel(cloud.model("bedrock"), settings={FIELDS: 7}))
    assert (error.code, error.sent, error.retryable) == ("request_not_made", False, False)

    paper = Attachment.from_url(f"{cloud.url}/a.pdf")
    error = await failure_of(
        PydanticModel(sdk_model("chat", cloud.url)), [Message.user("", [paper])]
    )
    assert (error.code, error.sent, error.retryable) == ("file_not_downloaded", False, False)
    assert cloud.sent == []


async def test_claude_takes_odd_schemas_and_blank_text():
    script = [Reply("\n\n", [ToolCall("find", {"filter_id": "7"})]), "Found."]
    with ScriptedServer(lambda messages: script.pop(0)) as server:
        model = PydanticModel(sdk_model("anthropic", server.base_url))
        reply = await model.complete(HELLO, request := Request(" ", [ODD]))
        [call] = reply.tool_calls
        assert call.arguments == {"filter[id]": "7"}
        await model.complete([*HELLO, reply.message, Message.tool(call, " ")], request)
    assert server.refusals == []
    [block] = server.requests[1]["messages"][1]["content"]
    assert block["input"] == {"filter_id": "7"}


async def test_bedrock_is_sent_a_fitted_schema_and_no_blank_text(cloud):
    model = PydanticModel(cloud.model("bedrock"))
    cloud.answers += [Says("\n\n", ("find", {"filter_id": "7"})), Says("Found.")]
    reply = await model.complete(HELLO, request := Request(tools=[ODD]))
    await model.complete([*HELLO, reply.message, Message.tool(reply.tool_calls[0], "")], request)
    body = cloud.sent[1].body
    schema = body["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"]
    assert ("oneOf" in schema, list(schema["properties"])) == (False, ["filter_id", "name"])
    _, said, result = (message["content"] for message in body["messages"])
    assert [name for block in said for name in block] == ["reasoningContent", "toolUse"]
    assert said[1]["toolUse"]["input"] == {"filter_id": "7"}
    assert result[0]["toolResult"]["content"] == [{"text": "(empty)"}]


LIMITS = ((12_000, 10_000), (10_000, 5000), (2000, None))


@pytest.mark.parametrize("settings", [{"thinking": "medium"}, {FIELDS: {"thinking": THINKING}}])
async def test_thinking_on_bedrock_is_lowered_with_the_limit(cloud, settings):
    model = PydanticModel(cloud.model("bedrock"), settings=settings)
    for limit, budget in LIMITS:
        cloud.answers.append(Says("ok"))
        await model.complete(HELLO, Request(max_tokens=limit))
        thinking = cloud.sent[-1].body["additionalModelRequestFields"]["thinking"]
        assert thinking.get("budget_tokens") == budget


@pytest.mark.parametrize(
    "settings",
    [{"thinking": True}, {"anthropic_thinking": THINKING}, {"extra_body": {"thinking": THINKING}}],
)
async def test_thinking_at_anthropic_is_lowered_with_the_limit(settings):
    with ScriptedServer(lambda messages: "ok") as server:
        model = PydanticModel(sdk_model("anthropic", server.base_url), settings=settings)
        for limit, budget in LIMITS:
            await model.complete(HELLO, Request(max_tokens=limit))
            assert server.requests[-1]["thinking"].get("budget_tokens") == budget


async def test_bedrock_calls_leave_the_shared_threads_free(cloud):
    pool = anyio.to_thread.current_default_thread_limiter()
    usual, pool.total_tokens = pool.total_tokens, 1
    everyone = threading.Barrier(4, timeout=10)

    def answer(sent):
        everyone.wait()
        return Says("ok")

    cloud.answers += [answer] * 3
    model = PydanticModel(cloud.model("bedrock"))
    calls = [model.complete(HELLO) for _ in range(3)]
    try:
        await asyncio.gather(*calls, anyio.to_thread.run_sync(everyone.wait))
        assert pool.total_tokens == 1
    finally:
        pool.total_tokens = usual


async def test_the_keys_that_signed_a_request_are_hidden(cloud):
    cloud.answers.append(Refuses(403, f"wrong: {AWS_KEYS}"))
    error = await failure_of(PydanticModel(cloud.model("bedrock")))
    assert "wrong: ('[hidden]', '[hidden]')" in str(error)
    assert not any(key in "".join(traceback.format_exception(error)) for key in AWS_KEYS)


@pytest.mark.parametrize("model", [TestModel(), "bedrock:name"])
def test_an_agent_says_how_to_wrap_a_model_of_pydantic_ais(app, model):
    with pytest.raises(ConfigError, match="PydanticModel"):
        Agent(app, "unwrapped", model=model)
    with pytest.raises(ConfigError, match="PydanticModel"):
        Agent(app, "wrapped", model=PydanticModel("test")).override(model=model).__enter__()
