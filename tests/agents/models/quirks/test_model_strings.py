"""Which format and settings a string gives. Models on a vendor's host are never called."""

import pytest

from stepwell.agents.models import (
    ModelError,
    OpenAIChat,
    OpenAIResponses,
    Reply,
    Request,
    ToolCall,
    ToolSpec,
    resolve_model,
)
from stepwell.agents.models.http import transport
from stepwell.errors import ConfigError
from stepwell.testing import ScriptedServer
from tests.agents.models.canned import HELLO, continued, document

WITH_TOOL = Request("Be brief.", [ToolSpec("lookup", "Find it.", {"type": "object"})])


@pytest.mark.parametrize(
    ("spec", "variable", "base_url", "made"),
    [
        ("openai:m", None, None, "OpenAIResponses('m' at api.openai.com)"),
        ("openai:m", "https://eu.api.openai.com/v1", None, "OpenAIResponses('m' at eu.api.openai"),
        ("openai:m", "http://localhost/v1", None, "OpenAIChat('m' at localhost)"),
        ("openai:m", None, "http://localhost/v1", "OpenAIChat('m' at localhost)"),
        ("openai:m", "http://localhost/v1", "https://api.openai.com/v1", "OpenAIResponses("),
        ("openai:gpt-audio", None, None, "OpenAIChat('gpt-audio' at api.openai.com)"),
        ("openai-chat:m", None, None, "OpenAIChat('m' at api.openai.com)"),
        ("groq:m", "http://localhost/v1", None, "OpenAIChat('m' at api.groq.com)"),
        ("groq:m", None, "http://localhost/v1", "OpenAIChat('m' at localhost)"),
    ],
)
def test_the_host_decides_the_format(monkeypatch, spec, variable, base_url, made):
    if variable:
        monkeypatch.setenv("OPENAI_BASE_URL", variable)
    assert repr(resolve_model(spec, base_url=base_url)).startswith(made)


def test_a_string_takes_the_settings_of_its_class():
    body = resolve_model("openai:m", max_tokens=99, effort="low").body(HELLO, Request())
    assert (body["max_output_tokens"], body["reasoning"]) == (99, {"effort": "low"})
    assert body["stream"]
    assert not resolve_model("anthropic:m", thinking=True, stream=False).stream


@pytest.mark.parametrize("prefix", ["openai", "openai-chat", "anthropic", "groq", "ollama"])
@pytest.mark.parametrize("settings", [{"base_url": ""}, {"api_key": ""}, {"max_token": 9}])
def test_an_empty_or_unknown_setting_is_refused(prefix, settings):
    with pytest.raises(ConfigError):
        resolve_model(f"{prefix}:m", **settings)


@pytest.mark.parametrize("prefix", ["openai", "anthropic", "ollama"])
def test_an_empty_variable_does_not_mean_the_default_host(monkeypatch, prefix):
    monkeypatch.setenv(variable := f"{prefix.upper()}_BASE_URL", "")
    with pytest.raises(ConfigError, match=variable):
        resolve_model(f"{prefix}:m")


async def test_an_environment_that_is_loaded_late_still_decides(monkeypatch):
    urls = []

    async def post(endpoint, *rest, **options):
        urls.append(endpoint.url)
        return Reply("hi")

    monkeypatch.setattr(transport, "post", post)
    model = resolve_model("openai:m")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost/v1")
    await model.complete(HELLO)
    assert urls == ["http://localhost/v1/chat/completions"]


async def test_a_gateway_that_asks_for_responses_gets_them_from_then_on():
    with ScriptedServer(lambda messages: "hi") as server:
        model = resolve_model("openai:gpt-6-sol", base_url=server.base_url)
        for _ in range(2):
            assert (await model.complete(HELLO, WITH_TOOL)).text == "hi"
        assert ["input" in body for body in server.requests] == [False, True, True]
        explicit = resolve_model("openai-chat:gpt-6-sol", base_url=server.base_url)
        with pytest.raises(ModelError, match="use /v1/responses"):
            await explicit.complete(HELLO, WITH_TOOL)


async def test_a_gateway_without_responses_gives_the_first_refusal(server):
    server.answers = [document({"error": "Use /v1/responses."}, 400), document({}, 404)]
    with pytest.raises(ModelError, match="Use /v1/responses"):
        await resolve_model("openai:m", base_url=server.url).complete(HELLO, WITH_TOOL)


async def test_a_transcript_from_chat_goes_on_in_responses():
    def script(messages):
        if messages[-1].role == "user":
            return Reply("Looking.", [ToolCall("lookup", {"order": 7}, "c" * 70)])
        return f"{messages[1].tool_calls[0].arguments} {messages[-1].text}"

    with ScriptedServer(script) as server:
        chat = OpenAIChat("m", base_url=server.base_url, effort="low")
        stored = continued(await chat.complete(HELLO, WITH_TOOL))
        assert stored[1].native
        responses = OpenAIResponses("gpt-6-sol", base_url=server.base_url)
        reply = await responses.complete(stored, WITH_TOOL)
    assert (reply.text, server.refusals) == ("{'order': 7} done", [])
