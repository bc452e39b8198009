import html
import json
import re
from pathlib import Path
from urllib.parse import quote, urlencode

import jsonschema
import pytest
from fastapi import FastAPI
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.routing import Mount

from stepwell import App, Workflow
from stepwell.agents import Caps
from stepwell.queue.flows.workflows import WorkflowJob
from stepwell.web import api, dashboard
from stepwell.web.views.graph import GraphLayout
from tests.support.waiting import until
from tests.web.shop import MARKUP


@pytest.fixture
async def full(app, shop, sql):
    """Something for every page, with markup wherever a user, a model or a tool writes."""
    app.cron("0 6 * * *", shop.step.new(), name=MARKUP)
    await app.queues.set_limits(MARKUP, global_limit=2)
    await Caps(app).set(MARKUP, dollars=1000)
    workflow = Workflow(MARKUP, on_end=shop.step.new())
    workflow.add(MARKUP, shop.step.new(more=1))
    workflow.add("mail", shop.send.new(to=MARKUP).options(tags=[MARKUP]), after=MARKUP)
    async with app.running():
        flow = await app.workflows.enqueue(workflow)
        run = await shop.agent.start(
            f"refund {MARKUP}", conversation_id=MARKUP, partition=MARKUP, owner=MARKUP
        )
        await shop.agent.approve((await until(shop.agent.approvals))[0].id, by=MARKUP)
        await run.result(timeout=30)
        trial = await shop.agent.try_on()
        await trial.report(timeout=30)
        await shop.agent.send(MARKUP, f"refund {MARKUP}")
        await until(shop.agent.approvals)
        await app.workflows.wait(flow.id, timeout=30)
        await until(lambda: app.schedules.list(prefix=MARKUP))
        yield {
            "jobs": flow.job_ids[1],
            "workflows": flow.id,
            "conversations": MARKUP,
            "runs": run.id,
            "trials": trial.id,
        }


async def crawl(web, root):
    """Every page that can be reached, but for combinations of filters."""
    pages, waiting = {}, {root}
    while waiting:
        url = waiting.pop()
        answer = await web.get(url)
        assert answer.is_success, url
        # JSON holds markup as it is, and `nosniff` keeps a browser from showing it as a page.
        pages[url] = "" if answer.headers["content-type"] == "application/json" else answer.text
        if "text/html" in answer.headers["content-type"]:
            targets = re.findall(r'(?:href|src|action|data-events)="(?!#)([^"]*)"', answer.text)
            assert [each for each in targets if not each.startswith(root)] == [], url
            links = map(html.unescape, re.findall(r'(?:href|src)="(?!#)([^"&]*)"', answer.text))
            waiting |= set(links) - pages.keys()
    return pages


async def test_every_page_keeps_text_as_text_under_a_prefix(app, full, serve):
    host = FastAPI()
    host.mount("/ops/step well", dashboard(app, auth="loopback"))
    root = "/ops/step%20well/"
    pages = await crawl(await serve(host), root)
    assert [url for url, text in pages.items() if "<img src=x" in text] == []

    conversation = f"conversations/{quote(MARKUP, safe='')}"
    job, workflow = f"jobs/{full['jobs']}", f"workflows/{full['workflows']}"
    schedules = "schedules", f"schedules/show?{urlencode({'name': MARKUP})}"
    for path in ("", "jobs", job, "workflows", workflow, *schedules, conversation, "approvals"):
        assert "&lt;img src=x" in pages[root + path], path
    assert "ValueError" in pages[root + job]
    assert "leader" in pages[root]
    assert len(re.findall(r"\$0\.\d{4}", pages[root + conversation])) == 6  # 3 turns, 2 runs, all.
    assert any("Successors" in text for text in pages.values())
    assert any("Predecessor" in text for text in pages.values())


async def test_empty_pages_are_served_in_nested_starlette_mounts(app, serve):
    inner = Mount("/{tenant}", dashboard(app, auth="loopback"))
    web = await serve(Starlette(routes=[Mount("/admin", routes=[inner])]))
    pages = await crawl(web, "/admin/acme/")
    assert "No jobs yet" in pages["/admin/acme/jobs"]
    assert (await web.get("/admin/acme/api/openapi.json")).json()["servers"] == [
        {"url": "/admin/acme"}
    ]
    assert (await web.post("/admin/acme/api/queues/a%2Fb/pause")).is_success
    assert [queue.name for queue in await app.queues.list()] == ["a/b"]


@pytest.mark.filterwarnings("ignore:The `root_path` parameter")
async def test_links_hold_behind_a_proxy_that_strips_a_prefix(app, serve):
    host = FastAPI(root_path="/shop")
    host.mount("/ops", dashboard(app, auth="loopback"))
    web = await serve(host)
    for root in ("/ops", "/shop/ops"):
        page = (await web.get(f"{root}/jobs")).text
        assert "No jobs yet" in page
        script = re.search(r'src="/shop/ops(/[^"]+\.js)"', page)[1]
        assert (await web.get(root + script)).is_success
        assert (await web.post(f"{root}/api/queues/a%2Fb/pause")).is_success


async def test_answers_are_as_the_openapi_document_says(full, web):
    document = (await web.get("/api/openapi.json")).json()
    assert sum(map(len, document["paths"].values())) == len(api.ALL)
    for schema in document["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
        if "properties" in schema:
            schema["additionalProperties"] = False

    def check(value, schema):
        jsonschema.validate(value, {**schema, "components": document["components"]})

    for path, operations in document["paths"].items():
        if "get" in operations and path != "/api/conversations/{id}/events":
            key = quote(str(full.get(path.split("/")[2])), safe="")
            needed = [each for each in operations["get"]["parameters"] if each["required"]]
            query = {each["name"]: MARKUP for each in needed if each["in"] == "query"}
            answer = await web.get(re.sub(r"{\w+}", "1", path.replace("{id}", key)), params=query)
            [(kind, content)] = operations["get"]["responses"]["200"]["content"].items()
            assert (answer.status_code, answer.headers["content-type"].split(";")[0]) == (200, kind)
            if kind == "application/json":
                assert answer.json(), path
                check(answer.json(), content["schema"])
            else:
                *events, _end = re.findall("^data: (.*)", answer.text, re.MULTILINE)
                assert len(events) > 5
                for event in events:
                    check(json.loads(event), content["schema"])


async def test_text_cannot_be_turned_round_or_made_invisible(shop, web):
    job = await shop.send.enqueue(to="ann\u202egpj.exe\u200b\U000e0041")
    assert r"ann\u202egpj.exe\u200b\udb40\udc41" in (await web.get(f"/jobs/{job.id}")).text


async def test_a_missing_schema_is_explained(url, serve):
    web = await serve(dashboard(App(url, schema="absent"), auth="loopback"))
    for path in ("/", "/api/nodes"):
        answer = await web.get(path)
        assert (answer.status_code, "stepwell migrate" in answer.text) == (503, True)


def test_a_graph_puts_each_job_after_all_that_it_needs():
    needs = {1: [4], 2: [1, 3], 3: [], 4: [99], 5: [1, 2, 3, 4]}
    members = [
        WorkflowJob(id, None, "w", "waiting", needs[id], "run", id == 5, None) for id in needs
    ]
    graph = GraphLayout(members)
    places = {box.member.id: (box.x, box.y) for box in graph.boxes}
    assert places[3][0] == places[4][0] < places[1][0] < places[2][0] < places[5][0]
    assert (len(set(places.values())), len(graph.edges)) == (5, 5)

    # The line from 3 to 2 crosses the column of 1, clear of its box.
    x, top = places[1]
    heights = [float(y) for edge in graph.edges for y in re.findall(rf" {x},([\d.]+)h", edge)]
    assert sorted(top <= y <= top + graph.box_height for y in heights) == [False, True]


def test_a_tall_graph_has_its_first_job_in_view():
    members = [
        WorkflowJob(id, None, "w", "waiting", [0][:id], "run", False, None) for id in range(200)
    ]
    assert GraphLayout(members).boxes[0].y < 300


async def test_a_run_and_its_jobs_link_to_their_trace(app, shop, serve, spans):
    async with app.running():
        with trace.get_tracer("shop").start_as_current_span("request") as request:
            run = await shop.agent.start("hello")
        await run.result(timeout=30)
    web = await serve(trace_url="https://traces.example/{trace_id}")
    [job] = await app.jobs.list()
    for path, trace_id in {
        f"/conversations/{run.conversation_id}": (await run.info()).trace_id,
        f"/jobs/{job.id}": f"{request.get_span_context().trace_id:032x}",
    }.items():
        assert f'href="https://traces.example/{trace_id}"' in (await web.get(path)).text


def test_the_docs_name_every_call_and_no_other():
    docs = (Path(__file__).parents[2] / "docs" / "http-api.md").read_text()
    named = set(re.findall(r"`(GET|POST|DELETE) (/api\S+)`", docs))
    assert named == {(each.method, each.path) for each in api.ALL}
