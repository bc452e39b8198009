"""A run on two nodes, as a real trace back end shows it. See docs/fault-run.md."""

import os

import httpx
import pytest

from stepwell.agents import Reply, ToolCall, Usage
from stepwell.testing import ScriptedServer
from tests.agents.crashes import fleet
from tests.support.waiting import until

PHOENIX = os.environ.get("STEPWELL_PHOENIX")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PHOENIX, reason="needs STEPWELL_PHOENIX")]


def script(messages):
    if messages[-1].role == "user":
        calls = [ToolCall("refund", {"n": 1}), ToolCall("refund", {"n": 2})]
        return Reply("Let me look.", calls, Usage(100, 10))
    return Reply("Done.", usage=Usage(200, 20))


async def test_a_run_on_two_nodes_is_one_tree_with_its_token_counts(app, sql, nodes, schema):
    sql(fleet.TABLES)
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{PHOENIX}/v1/traces",
        "OTEL_RESOURCE_ATTRIBUTES": f"openinference.project.name={schema}",
        "TOOL_QUEUE": "tools",
    }
    with ScriptedServer(script) as server:
        agent, _ = fleet.define(app, server.base_url)
        env["MODEL_URL"] = server.base_url
        both = [
            nodes.start(f"{fleet.__name__}:app", env=env, queues=q) for q in ("agents", "tools")
        ]
        await (await agent.start("go")).result(timeout=60)
        for node in both:
            node.terminate()
            assert node.wait() == 0

    async with httpx.AsyncClient(base_url=PHOENIX, trust_env=False, timeout=60) as phoenix:

        async def all_spans():
            answer = await phoenix.get(f"/v1/projects/{schema}/spans")
            listed = answer.json()["data"] if answer.is_success else []
            spans = [span for span in listed if span["name"] not in ("prune", "vacuum")]
            spans = [span for span in spans if span["name"] != "wait slot"]  # It depends on load.
            return len(spans) >= 9 and spans

        spans = await until(all_spans, timeout=60)
        (trace_id,) = {span["context"]["trace_id"] for span in spans}
        fields = "rootSpan { cumulativeTokenCountPrompt cumulativeTokenCountCompletion }"
        query = f'{{ getTraceByOtelId(traceId: "{trace_id}") {{ {fields} }} }}'
        totals = (await phoenix.post("/graphql", json={"query": query})).json()

    def tree(parent):
        return sorted(
            (span["name"], span["span_kind"], tree(span["context"]["span_id"]))
            for span in spans
            if span["parent_id"] == parent
        )

    start, turn = [
        (f"process plain.{step}", "UNKNOWN", [("chat scripted", "LLM", [])])
        for step in ("start", "turn")
    ]
    call = ("execute_tool refund", "TOOL", [("process plain.tool.refund", "UNKNOWN", [])])
    steps = [call, call, start, turn]
    assert tree(None) == [("invoke_agent plain", "AGENT", steps)]
    assert totals["data"]["getTraceByOtelId"]["rootSpan"] == {
        "cumulativeTokenCountPrompt": 300,
        "cumulativeTokenCountCompletion": 30,
    }
