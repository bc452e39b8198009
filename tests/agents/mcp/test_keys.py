"""A server's keys are hidden in what it sends back, and its other settings are not."""

import base64
import sys

import pytest

from stepwell.agents import Agent, ListingContext, MCPServer
from stepwell.agents.mcp import settings
from tests.agents.mcp.test_results import resource, text
from tests.agents.scripts import calling
from tests.agents.visibility.witness import Witness, all_that_is_read, say


def hidden(said, env=None, arguments=()):
    return settings.to_program(["server", *arguments], env or {}, None).in_results(said)


@pytest.mark.parametrize(
    ("name", "value", "key"),
    [
        ("API_TOKEN", "open-sesame", "open-sesame"),
        ("PGPASSWORD", "hunter2", "hunter2"),
        ("SECRET_KEY_BASE", "/open/sesame", "/open/sesame"),
        ("GITHUB", "ghp_a1b2c3d4e5f6g7h8", "ghp_a1b2c3d4e5f6g7h8"),
        ("DATABASE_URL", "postgres://me:open-sesame@db/shop", "open-sesame"),
        ("HEADERS", '{"Authorization": "Bearer a1b2c3d4e5f6g7h8"}', "a1b2c3d4e5f6g7h8"),
    ],
)
def test_a_key_in_a_programs_settings_is_hidden(name, value, key):
    assert hidden(f"no {key}.", {name: value}) == "no [hidden]."
    assert hidden(f"no {key}.", arguments=[f"--{name}={value}"]) == "no [hidden]."
    assert hidden(f"no {key}.", arguments=[f"--{name}", value]) == "no [hidden]."


def test_a_programs_harmless_settings_stay():
    env = {
        "LANG": "en_US.UTF-8",
        "ROOT": "/srv/shop/catalogue-2026",
        "KEY_FILE": "/etc/shop/key.pem",
        "SIGNING_KEY": sys.executable,
        "GIT_AUTHOR_NAME": "Ada Lovelace",
        "AUTH_MODE": "password",
        "USE_TOKEN": "true",
        "TOKEN_TTL": "3600",
        "TOKEN_URL": "https://shop.test/oauth/token?format=json",
        "MODEL": "claude-sonnet-4-5-20250929",
    }
    said = " ".join(env.values())
    assert hidden(said, env, ["--no-token", "--format=json"]) == said


async def test_no_part_of_a_result_shows_a_key(app, counter):
    said = "url-secret and header-secret, for json in europe-west"
    file = resource(blob=base64.b64encode(said.encode()).decode(), mimeType="text/plain")
    result = {"content": [text(said), file], "structuredContent": {"said": said}}
    counter.calls[:], counter.instructions = [result, {**result, "isError": True}], said
    headers = {"Authorization": "Bearer header-secret", "X-Region": "europe-west"}
    server = MCPServer("shop", url=f"{counter.url}&format=json", headers=headers)
    agent = Agent(app, "shop", model=(model := Witness(calling(*[("shop__look", {})] * 2))))
    agent.tools_from(server)
    async with app.running():
        await say(agent, "hi")
    shown = "[hidden] and [hidden], for json in europe-west"
    assert [told.count(shown) for told in model.last[-2:]] == [3, 3]
    assert (await server.listing(ListingContext(lambda: None))).instructions.endswith(shown)
    await server.close()
    assert "-secret" not in await all_that_is_read(agent)
