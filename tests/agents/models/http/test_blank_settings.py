"""A setting that came out empty is refused, and never stands for the default host or key."""

import pytest

from stepwell.agents.models import ModelError, OpenAIChat, resolve_model
from stepwell.agents.models.http import transport
from stepwell.errors import ConfigError
from tests.agents.models.canned import FORMATS, HELLO


@pytest.mark.parametrize("blank", ["", " \n"])
@pytest.mark.parametrize("setting", ["name", "base_url", "api_key", "effort"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_blank_argument_is_refused_by_its_name(format, setting, blank, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the operator's")
    with pytest.raises(ConfigError, match=f"a model's {setting} "):
        FORMATS[format](**{"name": "m", setting: blank})


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"headers": {"X-Tenant": ""}}, '"X-Tenant" is empty'),
        ({"headers": {"Authorization": "Bearer "}}, '"Authorization" is empty'),
        ({"base_url": "https://host/v1?key="}, '"key" in a model\'s base URL is empty'),
        ({"base_url": "https://.openai.azure.com/openai/v1"}, "must be a URL"),
        ({"base_url": "/v1"}, "must be a URL"),
    ],
)
def test_a_setting_with_a_blank_part_is_refused(settings, said):
    with pytest.raises(ConfigError, match=said):
        OpenAIChat("m", **settings)


@pytest.mark.parametrize(
    ("variable", "spec"),
    [
        ("OPENAI_BASE_URL", "openai:m"),
        ("OPENAI_BASE_URL", "openai-responses:m"),
        ("ANTHROPIC_BASE_URL", "anthropic:m"),
        ("OLLAMA_BASE_URL", "ollama:m"),
    ],
)
def test_a_blank_url_in_the_environment_is_refused_where_it_would_be_used(
    variable, spec, monkeypatch
):
    monkeypatch.setenv(variable, "")
    with pytest.raises(ConfigError, match=f"{variable} is empty"):
        resolve_model(spec)
    assert "api.groq.com" in repr(resolve_model("groq:m"))


async def test_a_blank_url_that_is_loaded_late_fails_the_call(monkeypatch):
    monkeypatch.delattr(transport, "post")
    model = OpenAIChat("m")
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    monkeypatch.setenv("OPENAI_API_KEY", "the gateway's")
    with pytest.raises(ModelError, match="OPENAI_BASE_URL is empty") as raised:
        await model.complete(HELLO)
    assert (raised.value.retryable, raised.value.sent) == (False, False)
