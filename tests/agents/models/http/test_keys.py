import logging
import traceback

import pytest

from stepwell.agents.models import Anthropic, ModelError, OpenAIChat, Reply
from stepwell.agents.models.http import transport
from stepwell.agents.models.http.servers import OPENAI, find_server
from stepwell.errors import ConfigError
from stepwell.telemetry import names
from tests.agents.models.canned import FORMATS, HELLO, document

KEY = "sk-test-0123456789abcdefghij"


def key_for(base_url):
    return find_server(OPENAI, base_url, "", None, {}).endpoint.headers.get("authorization")


async def test_a_missing_key_is_named_before_any_connection(monkeypatch):
    sent = []

    async def post(endpoint, *rest, resend):
        sent.append(endpoint.headers["authorization"])
        return Reply("hi")

    monkeypatch.setattr(transport, "post", post)
    model = OpenAIChat("m")
    with pytest.raises(ModelError, match="OPENAI_API_KEY") as raised:
        await model.complete(HELLO)
    assert (raised.value.retryable, sent) == (False, [])

    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    await model.complete(HELLO)
    assert sent == [f"Bearer {KEY}"]


def test_a_key_in_the_environment_goes_to_its_own_vendor_only(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    monkeypatch.setenv("GROQ_API_KEY", "groq")
    assert key_for(None) == "Bearer openai"
    assert key_for("https://api.groq.com/openai/v1") == "Bearer groq"
    assert key_for("https://api.mistral.ai/v1") is None
    assert key_for("https://api.openai.com.example.org/v1") is None
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.mistral.ai/v1")
    assert key_for(None) is None


async def test_a_local_server_gets_the_key_only_if_the_environment_names_both(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await server.model().complete(HELLO)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    await OpenAIChat("m").complete(HELLO)
    assert [f"Bearer {KEY}" in head for head in server.heads] == [False, True]


@pytest.mark.parametrize(
    ("variable", "header"),
    [("ANTHROPIC_API_KEY", "x-api-key: "), ("ANTHROPIC_AUTH_TOKEN", "authorization: Bearer ")],
)
async def test_anthropics_variables_are_read_as_its_own_client_reads_them(
    server, monkeypatch, variable, header
):
    server.answers = [document({"content": []})]
    monkeypatch.setenv(variable, KEY)
    await Anthropic("m", base_url=server.url).complete(HELLO)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    await Anthropic("m").complete(HELLO)
    assert KEY not in server.heads[0]
    assert header + KEY in server.heads[1]
    for head in server.heads:
        assert head.startswith("POST /v1/messages ")
        assert "anthropic-version: 2023-06-01" in head


@pytest.mark.parametrize(
    "settings",
    [
        lambda url: {"api_key": KEY},
        lambda url: {"headers": {"api-key": KEY}},
        lambda url: {"base_url": f"{url}?key={KEY}"},
        lambda url: {"base_url": f"{url}/{KEY}"},
        lambda url: {"base_url": url.replace("//", f"//me:{KEY}@")},
    ],
    ids=["argument", "header", "query", "path", "password"],
)
@pytest.mark.parametrize("status", [401, 200])
@pytest.mark.parametrize("format", FORMATS)
async def test_an_echoed_key_is_shown_nowhere(
    server, format, status, settings, spans, caplog, monkeypatch
):
    server.kind = FORMATS[format]
    monkeypatch.setenv(names.CAPTURE_CONTENT_VARIABLE, "SPAN_ONLY")
    caplog.set_level(logging.DEBUG)
    server.answers = [document({"error": {"message": f"bad key {KEY}" * 99, "code": KEY}}, status)]
    model = server.model(**settings(server.url))
    with pytest.raises(ModelError, match="bad key") as raised:
        await model.complete(HELLO)
    assert KEY in server.heads[0] or "authorization: Basic" in server.heads[0]
    assert raised.value.__context__ is None
    shown = [repr(model), caplog.text, repr(vars(raised.value)), spans.named()[0].to_json()]
    shown += traceback.format_exception(raised.value)
    assert KEY[:10] not in "".join(shown)


@pytest.mark.parametrize(
    "settings",
    [{"api_key": f"{KEY}\nx"}, {"api_key": KEY.encode()}, {"base_url": f"http://u:{KEY}"}],
)
def test_an_unusable_key_is_refused_without_being_quoted(settings):
    with pytest.raises(ConfigError) as raised:
        OpenAIChat("m", **settings)
    assert KEY not in "".join(traceback.format_exception(raised.value))
