"""Gemini, Vertex and Bedrock through their real SDKs."""

import asyncio
import base64
import json
import traceback
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from pydantic_ai import direct
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from stepwell.agents import Agent, Attachment, Budget, Message, ModelError, Request
from stepwell.agents.models import traced_complete
from stepwell.pydantic_ai import PydanticModel
from tests.pydantic_ai.models.clouds import CLAUDE, SECRET, SIGNATURE, Refuses, Says
from tests.support.draining import drain

# Real names are needed for their profiles and prices, and each is retired some day.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

BOTH = pytest.mark.parametrize("kind", ["gemini", "bedrock"])
HELLO = [Message.user("hello")]
WEATHER = ("weather", {"city": "Paris"})
LEDGER = """
    select model, input_tokens, output_tokens, is_bound, dollars from model_usage order by called_at
"""


def weather(city: str) -> str:
    """Get the weather."""
    return "sunny"


class Heard(list):
    text = list.append
    reset = list.clear


def limit_of(sent):
    config = sent.body.get("generationConfig") or sent.body["inferenceConfig"]
    return config.get("maxOutputTokens") or config["maxTokens"]


def listed(provider, name):
    """What the price list says that one of the cloud's replies costs."""
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=100, cache_read_tokens=40, output_tokens=30)
    return calc_price(usage, name, provider_id=provider).total_price


async def failure_of(model):
    with pytest.raises(ModelError) as caught:
        await model.complete(HELLO)
    return caught.value


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("kind", ["gemini", "vertex", "bedrock"])
async def test_a_call_its_signature_and_its_files_go_round(cloud, kind, stream):
    model = PydanticModel(cloud.model(kind), max_tokens=500, stream=stream)
    cloud.answers += [Says("Let me see.", WEATHER), Says("It is sunny."), Says("Yes.")]
    request, heard = Request("Be brief.", [weather]), Heard()
    files = [Attachment.from_bytes(b"\x89PNG %d" % n, "image/png") for n in range(3)]
    messages = [Message.user("Paris?", files[:1])]

    reply = await traced_complete(model, messages, request, heard)
    [call] = reply.tool_calls
    assert (reply.text, call.name, call.arguments) == ("Let me see.", *WEATHER)
    assert heard == (["Let m", "e see."] if stream else [])
    usage = reply.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (100, 40, 30)
    assert (usage.total_tokens, usage.reasoning_tokens) == (130, 0 if kind == "bedrock" else 20)
    provider = {"gemini": "gcp.gemini", "vertex": "gcp.vertex_ai", "bedrock": "aws.bedrock"}[kind]
    assert reply.answered_by.provider == provider

    messages += [
        Message.from_json(json.loads(json.dumps(reply.message.to_json()))),
        Message.note("a note", files[1:2]),
        Message.tool(call, "sunny", attachments=files[2:]),
    ]
    answer = await model.complete(messages, request)
    assert (answer.text, answer.native) == ("It is sunny.", None)
    sent = json.dumps(cloud.sent[1].body)
    for expected in (SIGNATURE, "Be brief.", "Get the weather.", "<note>", "sunny"):
        assert expected in sent
    assert all(base64.b64encode(file.content).decode() in sent for file in files)
    assert ("stream" in cloud.sent[1].path, limit_of(cloud.sent[1])) == (stream, 500)

    other = "us.anthropic.claude-haiku-4-5-20251001-v1:0" if kind == "bedrock" else "gemini-2.5-pro"
    await PydanticModel(cloud.model(kind, other)).complete(messages, request)
    assert SIGNATURE not in json.dumps(cloud.sent[2].body)


@BOTH
async def test_each_failure_is_one_request_and_is_judged(cloud, kind):
    model = PydanticModel(cloud.model(kind))
    too_long = {
        "gemini": "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        "bedrock": "Input is too long for requested model.",
    }
    cases = [
        (Refuses(429), {"status": 429, "rate_limited": True, "retry_after": 7}),
        (Refuses(500), {"status": 500, "retryable": True, "rate_limited": False}),
        (Refuses(400, too_long[kind]), {"code": "context_length_exceeded", "retryable": False}),
        (Refuses(403), {"status": 403, "retryable": False}),
        (Says("Half of", finish="error"), {"status": 503, "retryable": True}),
        (Says("Half of", finish="cut"), {"status": None, "retryable": True, "sent": True}),
    ]
    for count, (answer, expected) in enumerate(cases, 1):
        cloud.answers.append(answer)
        error = await failure_of(model)
        assert {name: getattr(error, name) for name in expected} == expected
        assert isinstance(error.__cause__, ModelAPIError)
        assert len(cloud.sent) == count

    cloud.answers += [Says("Half", finish="length"), Says("No", finish="filter")]
    assert (await model.complete(HELLO)).truncated
    assert (await model.complete(HELLO)).filtered
    cloud.answers.append(Says("", WEATHER, "length"))
    assert (await failure_of(model)).code == "truncated_tool_call"


@pytest.mark.parametrize("kind", ["gemini", "vertex", "bedrock"])
async def test_a_credential_that_the_server_quotes_is_hidden(cloud, kind):
    cloud.answers.append(lambda sent: Refuses(403, f"wrong: {list(sent.headers.values())}"))
    error = await failure_of(PydanticModel(cloud.model(kind)))
    assert SECRET in str(cloud.sent[0].headers)
    assert "wrong: " in str(error)
    assert SECRET not in "".join(traceback.format_exception(error))


async def test_a_bedrock_client_still_retries_for_its_other_users(cloud, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda _: None))
    theirs = cloud.model("bedrock")
    cloud.answers += [Refuses(500), Refuses(500), Says("ok")]
    assert (await failure_of(PydanticModel(theirs))).status == 500
    assert (await direct.model_request(theirs, [ModelRequest.user_text_prompt("hi")])).text == "ok"


@BOTH
async def test_a_refused_signature_is_left_out_from_then_on(cloud, kind):
    model = PydanticModel(cloud.model(kind))
    refusal = Refuses(400, "Invalid `signature` in `thinking` block")
    cloud.answers += [Says("", WEATHER), refusal, Says("Sunny."), Says("Bye.")]
    reply = await model.complete(HELLO, request := Request(tools=[weather]))
    messages = [*HELLO, reply.message, Message.tool(reply.tool_calls[0], "sunny")]
    messages += [(await model.complete(messages, request)).message, Message.user("Thanks.")]
    await model.complete(messages, request)
    assert [SIGNATURE in str(sent.body) for sent in cloud.sent] == [False, True, False, False]
    assert "Sunny." in str(cloud.sent[-1].body)


class Forecast(BaseModel):
    celsius: int


@pytest.mark.parametrize(
    ("kind", "name", "field"),
    [
        ("gemini", "gemini-3-flash-preview", "responseJsonSchema"),
        ("gemini", "gemini-2.5-flash", None),
        ("bedrock", CLAUDE, "outputConfig"),
        ("bedrock", "us.amazon.nova-pro-v1:0", None),
    ],
)
async def test_a_budgeted_run_with_tools_and_a_type_is_bounded_and_priced(
    app, sql, cloud, kind, name, field
):
    agent = Agent(app, "forecaster", model=PydanticModel(cloud.model(kind, name)), output=Forecast)
    agent.tool(weather)
    answer = Says('{"celsius": 21}') if field else Says("Here.", ("final_result", {"celsius": 21}))
    cloud.answers += [Says("", WEATHER), answer]
    run = await agent.start("Paris?", budget=Budget(tokens=3000, dollars=1))
    await drain(app)

    assert (await run.result()).output == Forecast(celsius=21)
    assert all(0 < limit_of(sent) < 3000 for sent in cloud.sent)
    assert (field or "toolConfig") in str(cloud.sent[1].body)
    dollars = listed("aws" if kind == "bedrock" else "google", name)
    assert sql(LEDGER) == [(name, 100, 30, False, dollars)] * 2


async def test_each_attempt_of_a_chain_is_charged_at_its_own_price(app, sql, cloud):
    passed = []

    class Noting(WrapperModel):
        def request_stream(self, *args):
            passed.append(self.model_name)
            return super().request_stream(*args)

    chain = FallbackModel(
        cloud.model("gemini", "gemini-2.5-pro"),
        FallbackModel(cloud.model("vertex"), cloud.model("bedrock"), fallback_on=[is_rude]),
    )
    cloud.answers += [Refuses(500), Says("Go away."), Says("Welcome.")]
    agent = Agent(app, "greeter", model=PydanticModel(Noting(chain), max_tokens=100))
    run = await agent.start("hello", budget=Budget(dollars=1))
    await drain(app)

    assert (await run.result()).output == "Welcome."
    assert passed == ["gemini-2.5-pro", "gemini-2.5-flash", CLAUDE]
    lost, rejected, answered = sql(LEDGER)
    assert (lost[0], lost[2:4]) == ("gemini-2.5-pro", (100, True))
    assert rejected == ("gemini-2.5-flash", 100, 30, False, listed("google", "gemini-2.5-flash"))
    assert answered == (CLAUDE, 100, 30, False, listed("aws", CLAUDE))


def is_rude(response: ModelResponse) -> bool:
    return response.text == "Go away."


def test_a_string_needs_its_key_only_when_called_and_serves_any_loop(cloud, monkeypatch):
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", cloud.url)
    model = PydanticModel("google:gemini-2.5-flash")
    error = asyncio.run(failure_of(model))
    assert (error.code, error.sent) == ("missing_api_key", False)

    monkeypatch.setenv("GOOGLE_API_KEY", SECRET)
    assert infer_model("google:gemini-2.5-flash").base_url.startswith(cloud.url)
    for each in (model, PydanticModel(cloud.model("gemini"))):
        for text in ("one", "two"):
            cloud.answers.append(Says(text))
            assert asyncio.run(each.complete(HELLO)).text == text
