"""Pydantic AI's own OpenAI model, through the real SDK, against a strict server on loopback."""

from contextlib import AsyncExitStack

import pytest

from stepwell.testing import ScriptedServer


def model_at(base_url, name="scripted", **settings):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    assert base_url.startswith("http://127.0.0.1:")
    provider = OpenAIProvider(base_url=base_url, api_key="made-up")
    return OpenAIChatModel(name, provider=provider, settings=settings or None)


@pytest.fixture
async def served():
    """Makes a script such a model. The test fails if a server refuses anything."""
    async with AsyncExitStack() as stack:

        def served(script, name="scripted", **settings):
            served.servers.append(server := stack.enter_context(ScriptedServer(script)))
            model = model_at(server.base_url, name, **settings)
            stack.push_async_callback(model.client.close)
            return model

        served.servers = []
        yield served
    assert [refusal for server in served.servers for refusal in server.refusals] == []
