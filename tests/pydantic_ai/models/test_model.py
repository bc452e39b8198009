"""PydanticModel with OpenAI's and Anthropic's SDKs, and with models that are functions."""

import asyncio
import socket

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from stepwell import ConfigError, Rate
from stepwell.agents import (
    Agent,
    Attachment,
    Budget,
    Fallback,
    Message,
    ModelError,
    Price,
    RateLimited,
    Reply,
    Request,
    ToolCall,
)
from stepwell.agents.budgets.prices import tariff_for
from stepwell.agents.models import identities
from stepwell.pydantic_ai import PydanticModel
from stepwell.testing import ScriptedServer
from tests.support.draining import drain

pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

HELLO = [Message.user("hello")]
SDKS = pytest.mark.parametrize("kind", ["chat", "responses", "anthropic"])


def sdk_model(kind, url):
    assert url.startswith("http://127.0.0.1:")
    if kind == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        provider = AnthropicProvider(base_url=url, api_key="made-up-key")
        return AnthropicModel("claude-sonnet-4-5", provider=provider)
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=url, api_key="made-up-key")
    return {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel}[kind](
        "gpt-5", provider=provider
    )


def saying(name, text="ok", status=None):
    def answer(messages, info):
        if status:
            raise ModelHTTPError(status, name, {"message": "no"})
        return ModelResponse([TextPart(text)], usage=RequestUsage(input_tokens=9, output_tokens=1))

    return FunctionModel(answer, model_name=name)


def weather(city: str) -> str:
    """Get the weather."""
    return "sunny"


async def failure_of(model, messages=HELLO):
    with pytest.raises(ModelError) as caught:
        await model.complete(messages)
    return caught.value


@SDKS
async def test_a_strict_server_takes_an_untidy_transcript_and_its_own_reasoning(kind):
    def script(messages):
        if len(server.requests) == 1:
            return Reply(tool_calls=[ToolCall("weather", {"city": "Paris"})])
        if len(server.requests) == 2:
            return "Sunny."
        raise ModelError("slow down, made-up-key", status=429, retry_after=3)

    broken = ToolCall("no such", {}, "a:1", "{", "not JSON")
    messages = [
        Message.user("half \ud83d", [Attachment.from_bytes(b"a,b", "text/csv")]),
        Message.assistant("", [broken]),
        Message.note("between a call and its result"),
        Message.tool(broken, "not JSON", is_error=True),
        Message.assistant(" "),
        Message.assistant("I see."),
    ]
    with ScriptedServer(script) as server:
        theirs = sdk_model(kind, server.base_url)
        model = PydanticModel(theirs, settings={"thinking": "low"})
        reply = await model.complete(messages, request := Request("Be brief.", [weather]))
        messages += [reply.message, Message.tool(reply.tool_calls[0], "sunny")]
        assert (await model.complete(messages, request)).text == "Sunny."
        error = await failure_of(model)
    assert (server.refusals, len(server.requests)) == ([], 3)
    assert (error.rate_limited, error.retry_after) == (True, 3)
    assert "made-up-key" not in f"{error} {error.__cause__}"
    assert theirs.client.max_retries == 2
    if kind != "chat":
        assert reply.native.blocks["parts"][0]["signature"] in str(server.requests[1])


async def test_claude_on_a_cloud_has_that_clouds_name_and_price():
    from anthropic import AsyncAnthropicBedrock, AsyncAnthropicVertex
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    url = "http://127.0.0.1:1"
    aws = AsyncAnthropicBedrock(base_url=url, aws_region="x", api_key="made-up")
    gcp = AsyncAnthropicVertex(base_url=url, region="x", project_id="x", access_token="made-up")
    for client, name, provider in (
        (aws, "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws.bedrock"),
        (gcp, "claude-sonnet-4-5@20250929", "gcp.vertex_ai"),
    ):
        async with client:
            model = AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
            [identity] = identities(PydanticModel(model))
            assert identity.provider == provider
            assert await tariff_for(identity, None, {}) is not None


async def test_no_setting_lifts_the_limit_of_a_request():
    settings = {"extra_body": {"max_completion_tokens": 9000}}
    with ScriptedServer(lambda messages: "ok") as server:
        model = PydanticModel(sdk_model("chat", server.base_url), settings=settings, max_tokens=50)
        reply = await model.complete(HELLO, Request(max_tokens=100))
        lower = PydanticModel(sdk_model("chat", server.base_url), max_tokens=50)
        await lower.complete(HELLO, Request(max_tokens=100))
    assert [body["max_completion_tokens"] for body in server.requests] == [100, 50]
    assert reply.answered_by.max_tokens == 9000

    class Limitless(FunctionModel):
        unsupported_settings = frozenset({"max_tokens"})

    with pytest.raises(ModelError, match="takes no max_tokens"):
        await PydanticModel(Limitless(print)).complete(HELLO, Request(max_tokens=100))


async def test_a_call_that_times_out_or_cannot_connect_may_be_tried_again():
    async def never(messages, info):
        await asyncio.Event().wait()

    slow = PydanticModel(FunctionModel(never), settings={"request_timeout": 0.01})
    error = await failure_of(slow)
    assert (error.code, error.retryable, error.sent) == ("timeout", True, True)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        error = await failure_of(PydanticModel(sdk_model("chat", url)))
    assert (error.retryable, error.sent) == (True, False)


async def test_a_file_that_the_model_cannot_take_fails_only_the_call_that_brings_it():
    model = PydanticModel(sdk_model("anthropic", "http://127.0.0.1:1"))
    sound = Message.user("listen", [Attachment.from_bytes(b"RIFF", "audio/wav")])
    assert (await failure_of(model, [sound])).code == "unsupported_attachment"
    with ScriptedServer(lambda messages: messages[0].text) as server:
        model = PydanticModel(sdk_model("anthropic", server.base_url))
        reply = await model.complete([sound, Message.assistant("no"), *HELLO])
    assert "cannot be shown" in reply.text


async def test_a_refused_schema_is_asked_for_in_words():
    def answer(messages, info):
        if info.model_request_parameters.output_mode == "native":
            raise ModelHTTPError(400, "picky", {"message": "the schema is too complex"})
        return ModelResponse([TextPart(info.instructions)])

    schema = {"type": "object", "properties": {"celsius": {"type": "integer"}}}
    reply = await PydanticModel(FunctionModel(answer)).complete(
        HELLO, Request(output_schema=schema)
    )
    assert "celsius" in reply.text


async def test_a_chain_obeys_fallback_on_and_merges_its_failures():
    busy, broken = saying("busy", status=429), saying("broken", status=401)
    error = await failure_of(PydanticModel(FallbackModel(broken, busy)))
    assert error.rate_limited
    assert str(error) == "broken: HTTP 401: no; busy: HTTP 429: no"
    chain = FallbackModel(busy, broken, saying("x"), fallback_on=lambda e: e.status_code == 429)
    assert (await failure_of(PydanticModel(chain))).status == 401


async def test_each_call_has_one_span_and_one_charge_however_it_is_wrapped(app, sql, spans):
    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        async def complete(self, messages, request):
            return await self.inner.complete(messages, request)

    limited = RateLimited(PydanticModel(saying("second")), requests=Rate(100, per=1))
    model = Wrapper(Fallback(PydanticModel(saying("first", status=400)), limited))
    prices = {"first": Price(input=1, output=1), "second": Price(input=1000, output=1000)}
    run = await Agent(app, "a", model=model, prices=prices).start("go", budget=Budget(dollars=90))
    await drain(app)
    assert (await run.result()).output == "ok"
    assert sql("select model, dollars::float from model_usage") == [("second", 0.01)]
    counted = [(s.name, s.attributes.get("gen_ai.usage.input_tokens")) for s in spans.named("chat")]
    assert counted == [("chat first", None), ("chat second", 9), ("chat Wrapper", None)]


@pytest.mark.parametrize(
    ("model", "keywords", "said"),
    [
        ("gemini", {}, "google:NAME"),
        ("gooogle:gemini", {}, "gooogle"),
        (object(), {}, "not object"),
        ("test", {"max_tokens": 0}, "positive integer"),
        ("test", {"settings": 1}, "not int"),
    ],
)
def test_bad_arguments_are_refused_by_name(model, keywords, said):
    with pytest.raises(ConfigError, match=said):
        PydanticModel(model, **keywords)
