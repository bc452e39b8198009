import logging
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from stepwell import ConfigError, InvalidInput, StepwellError
from stepwell.agents import Agent, ListingContext, MCPServer, RunFailed
from stepwell.testing import ScriptedModel
from tests.agents.mcp import fleet
from tests.agents.scripts import calling
from tests.support.waiting import until

AT_ONCE = {"backoff": lambda attempt, error: 0}
NOWHERE = "http://127.0.0.1:1"


@pytest.fixture
def journal(tmp_path):
    (path := tmp_path / "journal").touch()
    return path


@pytest.fixture
def shelf(journal):
    return lambda **options: MCPServer(
        "shelf", command=fleet.COMMAND, env={"JOURNAL": str(journal)}, **options
    )


@pytest.fixture
def shelf_url(journal):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(
            [*fleet.COMMAND, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env={**os.environ, "JOURNAL": str(journal)},
        ) as server,
    ):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.kill()


def clerk(app, server, *calls, **options):
    agent = Agent(app, "clerk", model=ScriptedModel(calling(*calls)))
    agent.tools_from(server, **AT_ONCE, **options)
    return agent


async def results(agent):
    return (await (await agent.start("go")).result(timeout=60)).output.split(" | ")


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(") ")[2][0] != "Z"


async def test_a_servers_tools_are_offered_beside_ours_and_each_call_is_a_job(app, sql, shelf):
    offered = {}

    def script(messages, request):
        offered.update({spec.name: spec for spec in request.tools})
        (odd,) = (name for name in offered if name.startswith("shelf__stock_count_by_shelf_"))
        return calling(
            ("shelf__add", {"a": 2, "b": 3}),
            (odd, {}),
            ("shelf__photograph", {}),
            ("shelf__refuse", {}),
            ("shelf__add", {"a": "two"}),
            ("shelf__remove", {"item": "jam"}),
            ("shelf__key", {}),
            ("shelf__key", {}),
            ("own", {}),
        )(messages)

    agent = Agent(app, "clerk", model=ScriptedModel(script))
    only = ["add", "stock.count/by shelf", "photograph", "refuse", "key"]
    agent.tools_from(shelf(only=only), queue="shelf")

    @agent.tool
    async def own() -> str:
        return "ours"

    async with app.running():
        total, count, photograph, refused, wrong, hidden, *keys, ours = await results(agent)
    assert (total, count, ours) == ("5", "twelve", "ours")
    assert photograph == "the top shelf\n[attachment 1: file.png]"
    assert refused.startswith("Error: ")
    assert "the shelf is locked" in refused
    assert 'a: must fit {"type": "integer"}' in wrong
    assert "there is no tool 'shelf__remove'" in hidden
    assert len(set(keys)) == 2
    assert len(offered) == 6
    assert offered["shelf__add"].description == "Add two numbers."
    assert offered["shelf__add"].parameters["required"] == ["a", "b"]
    jobs = sql("select queue from jobs where worker = 'clerk.tool.shelf__add'")
    assert jobs == [("shelf",), ("shelf",)]


@pytest.mark.slow
async def test_a_node_keeps_one_program_replaces_a_dead_one_and_ends_it(app, shelf):
    agent = clerk(app, shelf(), ("shelf__pid", {}), ("shelf__pid", {}))
    async with app.running():
        (first,) = {*await results(agent), *await results(agent)}
        os.kill(int(first), signal.SIGKILL)
        await until(lambda: not is_running(first))
        (second,) = set(await results(agent))
        assert is_running(second)
    assert not is_running(second)


@pytest.mark.slow
async def test_a_call_whose_result_is_lost_is_made_again_only_if_that_is_harmless(
    app, shelf, journal
):
    def script(messages):
        return calling((f"shelf__{messages[0].text}_and_die", {}))(messages)

    agent = Agent(app, "clerk", model=ScriptedModel(script))
    agent.tools_from(shelf(), **AT_ONCE)
    async with app.running():
        ordered = await (await agent.start("order")).result(timeout=60)
        looked = await (await agent.start("look")).result(timeout=60)
    assert "may or may not have taken effect" in ordered.output
    assert looked.output == "looked"
    assert journal.read_text().split() == ["ordered", "looked", "looked"]


@pytest.mark.slow
async def test_a_tool_that_is_declared_repeatable_is_called_again(app, shelf):
    agent = clerk(app, shelf(repeatable=["order_and_die"]), ("shelf__order_and_die", {}))
    async with app.running():
        assert await results(agent) == ["ordered"]


@pytest.mark.slow
async def test_a_call_is_not_made_again_after_its_node_was_killed(app, nodes, journal):
    agent = fleet.define(app, journal)
    first = nodes.start("tests.agents.mcp.fleet:app", env={"JOURNAL": journal})
    async with app:
        run = await agent.start("go")
        await until(journal.read_text, 60)
        first.kill()
        nodes.start("tests.agents.mcp.fleet:app", env={"JOURNAL": journal})
        assert "may or may not have taken effect" in (await run.result(timeout=60)).output
    assert journal.read_text().split() == ["ordering"]


@pytest.mark.slow
async def test_a_rule_picks_the_calls_that_need_approval(app, shelf, journal):
    agent = clerk(
        app,
        shelf(),
        ("shelf__remove", {"item": "jam"}),
        ("shelf__remove", {"item": "safe"}),
        approval=lambda tool, arguments: tool == "shelf__remove" and arguments["item"] == "safe",
    )
    async with app.running():
        run = await agent.start("go")
        await until(journal.read_text, 60)
        (asked,) = await until(lambda: agent.approvals(run.conversation_id))
        assert (asked.tool, asked.arguments) == ("shelf__remove", {"item": "safe"})
        assert journal.read_text() == "removed jam\n"
        with pytest.raises(InvalidInput, match="item: must fit"):
            await agent.approve(asked.id, arguments={"item": 7})
        await agent.approve(asked.id, arguments={"item": "box"})
        assert (await run.result(timeout=60)).output.endswith("changed call:\nremoved")
        assert journal.read_text() == "removed jam\nremoved box\n"


@pytest.mark.slow
async def test_a_server_is_reached_over_http_and_its_key_is_never_stored(make_app, sql, shelf_url):
    def over_http(key):
        return MCPServer("shelf", url=shelf_url, headers={"Authorization": f"Bearer {key}"})

    agent = clerk(make_app(), over_http("shelf-secret"), ("shelf__add", {"a": 2, "b": 3}))
    async with agent.app.running():
        assert await results(agent) == ["5"]

    agent = clerk(make_app(), over_http("wrong-secret"))
    async with agent.app.running():
        with pytest.raises(RunFailed, match="HTTP 401"):
            await results(agent)
    stored = " ".join(sql.column("select jobs::text from jobs"))
    assert "HTTP 401" in stored
    assert "-secret" not in stored


@pytest.mark.slow
async def test_each_conversation_reaches_the_server_with_its_own_key(app, sql, shelf_url):
    def headers_for(tenant):
        return {"Authorization": f"Bearer {tenant}-secret"}

    script = calling(("shelf__add", {"a": 2, "b": 3}))
    agent = Agent(app, "clerk", model=ScriptedModel(script), context=str)
    agent.tools_from(MCPServer("shelf", url=shelf_url, headers=headers_for))
    async with app.running():
        good, bad = [await agent.start("go", context=each) for each in ("shelf", "wrong")]
        with pytest.raises(RunFailed, match="HTTP 401"):
            await bad.result(timeout=60)
        assert (await good.result(timeout=60)).output == "5"
    assert "-secret" not in " ".join(sql.column("select jobs::text from jobs"))


@pytest.mark.slow
async def test_a_key_in_the_url_reaches_no_log(shelf_url, caplog):
    caplog.set_level(logging.DEBUG)
    headers = {"Authorization": "Bearer shelf-secret"}
    server = MCPServer("shelf", url=f"{shelf_url}?apiKey=query-secret", headers=headers)
    assert (await server.listing(ListingContext(lambda: None))).specs
    await server.close()
    assert "-secret" not in caplog.text
    assert "apiKey=[hidden]" in caplog.text


@pytest.mark.slow
async def test_a_gateways_error_is_a_lost_result(app, shelf_url, journal):
    server = MCPServer("shelf", url=shelf_url, headers={"Authorization": "Bearer shelf-secret"})
    agent = clerk(app, server, ("shelf__listings", {}), ("shelf__remove", {"item": "jam"}))
    async with app.running():
        repeated, lost = await results(agent)
    assert repeated.isdigit()
    assert "may or may not have taken effect" in lost
    assert sorted(journal.read_text().split()) == ["listings", "listings", "remove"]


@pytest.mark.slow
async def test_calls_that_may_be_repeated_share_their_runs_listing(app, shelf, caplog):
    agent = clerk(app, shelf(only=["listings", "mistyped"]), *[("shelf__listings", {})] * 3)
    async with app.running():
        assert [await results(agent), await results(agent)] == [["1"] * 3, ["2"] * 3]
    assert caplog.text.count('"shelf" has no tool mistyped') == 1


@pytest.mark.slow
async def test_a_server_that_is_busy_with_a_call_is_not_ended(app, shelf, journal, monkeypatch):
    agent = clerk(app, server := shelf(), ("shelf__block", {}))
    async with app.running():
        run = await agent.start("go")
        await until(journal.read_text, 60)
        monkeypatch.setattr("stepwell.agents.mcp.link._SECONDS_TO_ANSWER", 0.05)
        with pytest.raises(StepwellError, match="does not answer"):
            await server.listing(ListingContext(lambda: None))
        journal.write_text("")
        assert (await run.result(timeout=60)).output == "unblocked"


async def test_a_run_fails_with_the_cause_if_its_server_cannot_be_started(app, sql, tmp_path):
    agent = clerk(app, MCPServer("shelf", command=[str(tmp_path / "absent")]))
    async with app.running():
        run = await agent.start("go")

        async def retry_now():
            await app.jobs.retry_many(state="retryable")
            return sql("select from runs where state = 'failed'")

        await until(retry_now, 60)
        with pytest.raises(RunFailed, match=r'"shelf" could not be started.*absent') as failure:
            await run.result(timeout=60)
    assert failure.value.reason == "step"


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("a__b", {"command": ["x"]}, "single underscores"),
        ("shelf", {}, "either command="),
        ("shelf", {"command": "python server.py"}, "either command="),
        ("shelf", {"command": ["x"], "url": "http://127.0.0.1:1"}, "either command="),
        ("shelf", {"url": "127.0.0.1/mcp"}, "URL like"),
        ("shelf", {"url": " "}, '"shelf": url is empty'),
        ("shelf", {"command": []}, "command is empty"),
        ("shelf", {"command": ["", "server.py"]}, "command is empty"),
        ("shelf", {"command": ["x"], "env": {"KEY": None}}, '"KEY" in env must be text'),
        ("shelf", {"url": NOWHERE, "headers": {"X-Key": ""}}, '"X-Key" is empty'),
        ("shelf", {"url": NOWHERE, "headers": {"Authorization": "Bearer "}}, 'tion" is empty'),
        ("shelf", {"command": ["x"], "only": "add"}, "only must be a list"),
        ("shelf", {"command": ["x"], "headers": dict}, "a function for headers needs url="),
        ("shelf", {"url": NOWHERE, "headers": "Bearer x"}, "a dict or a function, not str"),
        ("shelf", {"url": "127.0.0.1/mcp", "headers": dict}, "URL like"),
        ("shelf", {"url": NOWHERE, "headers": dict, "max_connections": 0}, "max_connections must"),
        ("shelf", {"url": NOWHERE, "headers": dict, "idle_timeout": -1}, "idle_timeout must"),
        ("shelf", {"url": NOWHERE, "max_connections": 5}, "need a function for headers"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(name, options, expected):
    with pytest.raises(StepwellError, match=expected):
        MCPServer(name, **options)


def test_two_servers_of_one_agent_cannot_share_a_name(app, shelf):
    agent = clerk(app, shelf())
    with pytest.raises(ConfigError, match="already"):
        agent.tools_from(shelf())
