import re
import runpy
import signal
from pathlib import Path

import httpx
import pytest

from tests.cli.conftest import cli, flags
from tests.cli.test_demo import temporary
from tests.examples.test_examples import EXAMPLES
from tests.examples.test_examples import sql as empty_database
from tests.support.waiting import until_sync
from tests.web.conftest import serving

__all__ = ["cli", "empty_database", "flags", "temporary"]

SECRET = "a-token-for-this-test"
MODULE = """
    from stepwell import App
    from stepwell.agents import Agent
    from stepwell.testing import ScriptedModel

    app = App()
    Agent(app, "support", model=ScriptedModel(lambda messages: "Hello."))
"""


def client_of(process):
    for line in process.stdout:
        if found := re.search(r"dashboard is at (http://127\.0\.0\.1:\d+/)(#token=(.+))?$", line):
            headers = {"authorization": f"Bearer {found[3]}"} if found[3] else {}
            return httpx.Client(base_url=found[1], headers=headers, trust_env=False, timeout=30)
    pytest.fail(process.stderr.read())


@pytest.mark.slow
def test_web_serves_an_apps_agents_and_stops_with_a_stream_open(cli, flags):
    cli.write("shop.py", MODULE)
    process = cli.start("web", "shop:app", "--port", "0", *flags, STEPWELL_WEB_TOKEN=SECRET)
    with client_of(process) as web:
        assert web.get("/api/agents").status_code == 401
        web.headers["authorization"] = f"Bearer {SECRET}"
        begun = web.post("/api/conversations", json={"agent": "support", "text": "hi"}).json()
        with web.stream("GET", f"/api/runs/{begun['run_id']}/events") as stream:
            lines = stream.iter_lines()
            assert "event: message" in lines
            process.terminate()
            ended = cli.finish(process)
    assert (ended.code, ended.err) == (0, "")


@pytest.mark.slow
def test_web_takes_its_guards_from_flags(cli, flags):
    guards = ["--read-only", "--allow-host", "ops.example", "--allow-origin", "https://app.example"]
    with client_of(cli.start("web", "--port", "0", *guards, *flags)) as web:
        web.headers.update({"host": "ops.example", "origin": "https://app.example"})
        assert web.get("/api/jobs").headers["access-control-allow-origin"] == "https://app.example"
        assert "read-only" in web.post("/api/queues/mail/pause").text
        assert web.get("/api/jobs", headers={"host": "other.example"}).status_code == 400


def test_web_refuses_another_address_without_a_token(cli, flags):
    assert "--no-auth" in cli("web", "--no-auth", "--host", "192.0.2.1", *flags).complaint(2)


@pytest.mark.slow
def test_web_makes_a_token_of_its_own_unless_told_not_to(cli, flags):
    tokens = set()
    for _ in range(2):
        process = cli.start("web", "--port", "0", *flags)
        with client_of(process) as web:
            assert web.get("/api/jobs").is_success
            tokens.add(web.headers.pop("authorization"))
            assert web.post("/api/queues/mail/pause").status_code == 401
        process.terminate()
        assert cli.finish(process).err == ""
    assert len(tokens) == 2

    with client_of(cli.start("web", "--no-auth", "--port", "0", *flags)) as web:
        assert ("authorization" in web.headers, web.get("/api/jobs").status_code) == (False, 200)
    both = cli.start("web", "--no-auth", *flags, STEPWELL_WEB_TOKEN=SECRET)
    assert "contradicts" in cli.finish(both).complaint(2)


@pytest.mark.slow
def test_the_demo_goes_on_with_its_dashboard_and_leaves_nothing(cli, temporary):
    process = cli.start("demo", "--web")
    with client_of(process) as web:
        assert web.get("/api/jobs", headers={"authorization": ""}).status_code == 401
        [approval] = until_sync(lambda: web.get("/api/approvals").json())
        assert web.post(f"/api/approvals/{approval['id']}/approve").json()["outcome"] == "applied"
        transcript = f"/conversations/{approval['conversation_id']}"
        until_sync(lambda: "That is done." in web.get(transcript).text)
        assert "Refund order 7" in web.get("/conversations").text
        assert "fulfil order" in web.get("/workflows").text
        assert "Failed earlier" in web.get("/conversations?partition=free-trial").text
        until_sync(lambda: 'id="tenant-tea-house"' in web.get("/usage").text)
        assert "$5.00 a month" in web.get("/usage").text
    process.send_signal(signal.SIGINT)
    ended = cli.finish(process)
    assert (ended.code, ended.err) == (0, "")
    assert list(temporary.iterdir()) == []


async def test_the_mounting_example_works_as_the_docs_quote_it(empty_database, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", empty_database.url)
    monkeypatch.setenv("OPS_PASSWORD", SECRET)
    example = EXAMPLES / "dashboard.py"
    module = runpy.run_path(example)
    async with module["lifespan"](module["api"]), serving(module["api"]) as web:
        assert (await web.get("/ops/stepwell/", auth=("ops", "wrong"))).status_code == 401
        page = await web.get("/ops/stepwell", auth=("ops", SECRET), follow_redirects=True)
        assert 'href="/ops/stepwell/jobs"' in page.text

    docs = (Path(EXAMPLES).parent / "docs" / "dashboard.md").read_text()
    [quoted] = re.findall(r"```python\n(.*?)```", docs, re.DOTALL)
    assert set(quoted.splitlines()) <= set(example.read_text().splitlines())
