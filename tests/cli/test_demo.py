import re
import signal
import tempfile
from pathlib import Path

import pytest

from stepwell.agents import ModelError, Reply
from stepwell.cli.demo import shop
from stepwell.testing.collector import Collector
from stepwell.testing.scripted_server import ScriptedServer
from tests.support.processes import is_running
from tests.support.waiting import until_sync


@pytest.fixture
def temporary(monkeypatch):
    """The demo's TMPDIR, which a server that runs as another user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


def pids_in(output):
    pids = [int(pid) for pid in re.findall(r"\(pid (\d+)\)", output)]
    assert len(pids) == 2
    return pids


def test_it_recovers_ignores_the_environment_and_leaves_nothing(cli, temporary):
    with Collector() as collector, ScriptedServer(shop.script) as provider:
        ended = cli(
            "demo",
            COLUMNS="80",
            DATABASE_URL=f"postgresql:///absent?host={cli.folder}",
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{collector.url}/v1/traces",
            OPENAI_BASE_URL=provider.base_url,
        )
    assert (ended.code, ended.err) == (0, ""), ended.out
    assert (collector.spans, provider.requests) == ([], [])

    assert "scripted, not a real one" in ended.out
    for order, cents in shop.PRICES.items():
        assert f"Refunded ${cents / 100:.2f} for order {order}." in ended.out
    [victim] = re.findall(r"worker (\w) dies", ended.out)
    assert set(re.findall(r"run by worker (\S+)", ended.out)) == {"A", "B"} - {victim}
    assert re.search(r"4 rows for 4 calls, [1-9]\d* more rolled back", ended.out)
    for span in ("invoke_agent support", "rescued by", "execute_tool refund", "completed in"):
        assert span in ended.out
    assert ended.out.count("chat scripted") >= 2

    assert not any(map(is_running, pids_in(ended.out)))
    assert [*temporary.iterdir(), *cli.folder.iterdir()] == []


@pytest.mark.slow
def test_a_real_models_failed_run_is_reported(cli):
    def weak(messages):
        if "order 12" in messages[0].text:
            raise ModelError("the prompt is too long")
        if messages[-1].role == "tool":
            return Reply(text="[red]\x1b[2Jdone")
        return shop.script(messages)

    with ScriptedServer(weak) as server:
        ended = cli("demo", "--model", "small", "--base-url", server.base_url, COLUMNS="200")
    assert (ended.code, ended.err) == (0, ""), ended.out
    assert "the prompt is too long" in ended.out
    assert "4 runs ended, 3 with an answer" in ended.out
    assert r"[red]\x1b[2Jdone" in ended.out
    assert "scripted" not in ended.out


@pytest.mark.slow
def test_it_fails_when_there_was_no_crash_to_show(cli):
    with ScriptedServer(lambda messages: "No.") as server:
        ended = cli("demo", "--model", "small", "--base-url", server.base_url)
    assert ended.code == 1
    assert "never called the tool" in ended.err


def test_a_refused_key_gets_one_line(cli):
    def refuse(messages):
        raise ModelError("no API key was given", status=401)

    with ScriptedServer(refuse) as server:
        ended = cli("demo", "--model", "small", "--base-url", server.base_url)
    assert "no API key was given" in ended.complaint(2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.slow
def test_a_demo_that_is_stopped_leaves_nothing(cli, temporary, number):
    demo = cli.start("demo")
    pids = pids_in(next(line for line in demo.stdout if "pid" in line))
    demo.send_signal(number)
    ended = cli.finish(demo)
    if number == signal.SIGINT:
        assert (ended.code, ended.err) == (1, "stepwell: interrupted\n")
    until_sync(lambda: not any(map(is_running, pids)) and not any(temporary.iterdir()))
