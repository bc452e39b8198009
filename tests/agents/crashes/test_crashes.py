"""Runs on real node processes that are killed, against a provider that is strict."""

import asyncio
import signal
from collections import Counter
from contextlib import contextmanager

import pytest

from stepwell import App
from stepwell.agents import Reply, ToolCall, Usage
from stepwell.testing import ScriptedServer
from stepwell.testing.collector import Collector
from tests.agents.crashes import fleet
from tests.agents.scripts import assert_each_call_has_one_result, calling, outline
from tests.support.nodes import Nodes
from tests.support.postgres import private_cluster, stop_under_clients
from tests.support.sql import Sql
from tests.support.waiting import until

pytestmark = pytest.mark.slow

STEPS = ["guard", "retrieval", "turn 1", "tool", "turn 2", "check"]
POINTS = [f"{side} {step}" for step in STEPS for side in ("before", "after")]


def start(nodes, server, count, queues=None, **env):
    env["MODEL_URL"] = server.base_url
    return nodes.start_many(count, "tests.agents.crashes.fleet:app", env=env, queues=queues)


@contextmanager
def closed_gate(sql):
    with sql.connect() as conn:
        conn.execute(f"select pg_advisory_xact_lock({fleet.GATE})")
        yield


def at_the_gate(sql):
    return sql.value("select count(*) from pg_locks where locktype = 'advisory' and not granted")


def refunding(messages, request):
    return calling(("refund", {"n": 1}))(messages) if request.tools else "OK"


async def test_a_run_survives_a_kill_on_either_side_of_every_commit(app, sql, nodes):
    sql(fleet.TABLES)
    sql("insert into crash_points select unnest(%s::text[])", POINTS)
    with ScriptedServer(refunding) as server:
        _, agent = fleet.define(app, server.base_url)
        # One job to a node, so that each kill hits only the run that it is meant for.
        fleet_nodes = start(nodes, server, len(POINTS) + 1, LIMIT=1)
        runs = [await agent.start(point) for point in POINTS]
        results = [await run.result(timeout=90) for run in runs]

    assert sum(node.alive for node in fleet_nodes) == 1
    assert {result.output for result in results} == {"refund 1"}
    assert sorted(sql.column("select run from refunds")) == sorted(run.id for run in runs)
    assert server.refusals == []
    for run, point in zip(runs, POINTS, strict=True):
        assert outline(await agent.messages(run.conversation_id)) == [
            ("user", point),
            ("note", "the guard said OK"),
            ("assistant", ""),  # The answer step has not checked the text beside the call.
            ("tool", "refund 1"),
            ("assistant", "refund 1"),
        ]
    # Four model calls a run. Only one whose reply was never committed is made again.
    lost = {"after guard", "after turn 1", "after turn 2", "after check"}
    asked = Counter(
        next(point for point in POINTS if point in str(request)) for request in server.requests
    )
    assert asked == {point: 5 if point in lost else 4 for point in POINTS}


async def test_a_takeover_survives_a_crash_of_postgresql():
    with private_cluster() as cluster, ScriptedServer(refunding) as server:
        app = App(cluster.url)
        agent, _ = fleet.define(app, server.base_url)
        await app.migrate()
        with Sql(cluster.url, "stepwell") as sql, Nodes(cluster.url, "stepwell") as own_nodes:
            sql(fleet.TABLES)
            sql("insert into crash_points values ('after tool')")
            pair = start(own_nodes, server, 2)
            async with app:
                run = await agent.start("after tool")
                waiting = asyncio.create_task(run.result(timeout=90))
                await until(lambda: not all(node.alive for node in pair))
                sql.close()
                await stop_under_clients(cluster, "immediate")
                cluster.start()
                assert (await waiting).output == "refund 1"

            (survivor,) = [node for node in pair if node.alive]
            assert sql("select run, pid from refunds") == [(run.id, survivor.pid)]
    assert len(server.requests) == 2


async def test_two_hundred_conversations_survive_the_loss_of_a_node(app, sql, nodes):
    def script(messages):
        done = sum(message.role == "tool" for message in messages)
        calls = [ToolCall("refund", {"n": n, "gated": n == 2}) for n in (done, done + 1)]
        return Reply(tool_calls=calls) if done < 4 else f"done with {messages[0].text}"

    sql(fleet.TABLES)
    with ScriptedServer(script) as server:
        agent, _ = fleet.define(app, server.base_url)
        doomed, _ = start(nodes, server, 2)
        uncommitted = """select count(*) from pg_stat_activity
                         where application_name like %s and state = 'idle in transaction'"""
        async with app:
            with closed_gate(sql):
                runs = await asyncio.gather(*[agent.start(f"#{n}") for n in range(200)])
                await until(lambda: at_the_gate(sql) == 20, timeout=60)
                assert sql.value(uncommitted, f"%{doomed.registration}") > 0
                doomed.kill()
            results = await asyncio.gather(*[run.result(timeout=90) for run in runs])

    assert doomed.wait() == -signal.SIGKILL
    assert [result.output for result in results] == [f"done with #{n}" for n in range(200)]
    assert sorted(sql("select run, n from refunds")) == sorted(
        (run.id, n) for run in runs for n in range(4)
    )
    assert sql.value("select count(*) from jobs where errors -> 0 ->> 'type' = 'Rescued'") >= 10
    assert sql.states() == {"completed": 200 * 7}
    assert server.refusals == []


async def test_ten_calls_that_end_together_give_one_next_turn(app, sql, nodes):
    calls = [
        ("look", {"n": 0}),
        ("look", {"n": 1, "fail": True}),
        ("refund", {"n": 2, "gated": True}),
        ("dawdle", {}),
        ("look", {"n": 4}),
        ("invented", {}),
        ("refund", {"n": 6, "gated": True}),
        ("look", {"n": "seven"}),
        ("hang", {}),
        ("look", {"n": 9}),
    ]
    sql(fleet.TABLES)
    with ScriptedServer(calling(*calls)) as server:
        agent, _ = fleet.define(app, server.base_url)
        start(nodes, server, 3, LIMIT=3)
        with closed_gate(sql):
            run = await agent.start("go")
            await until(lambda: at_the_gate(sql) == 6)
            await until(lambda: sql.value("select count(*) from live_jobs") == 7)
            await until(lambda: sql.value("select count(distinct node) from live_jobs") == 3)
            await app.jobs.cancel(sql.value("select id from jobs where worker like '%hang'"))
        result = await run.result(timeout=60)

    assert result.output.split(" | ") == [
        "look 0",
        "Error: the tool failed (ValueError). It may or may not have taken effect.",
        "refund 2",
        "Error: the tool failed (TimeoutError). It may or may not have taken effect.",
        "look 4",
        "Error: there is no tool 'invented'. The tools are: dawdle, hang, look, refund.",
        "refund 6",
        "Error: look: wrong arguments: n: Input should be a valid integer, "
        "unable to parse string as an integer",
        "Error: cancelled on request",
        "look 9",
    ]
    assert_each_call_has_one_result(await agent.messages(run.conversation_id))
    assert sql.value("select count(*) from jobs where worker = 'plain.turn'") == 1
    assert (len(server.requests), server.refusals) == (2, [])


async def test_a_run_over_three_nodes_with_a_kill_is_one_trace(app, sql, nodes):
    def script(messages):
        calls = [ToolCall("refund", {"n": 1, "gated": True})] if len(messages) == 1 else []
        return Reply("ok", calls, Usage(100 * len(messages), 7))

    sql(fleet.TABLES)
    with ScriptedServer(script) as server, Collector() as collector:
        agent, _ = fleet.define(app, server.base_url)
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "TOOL_QUEUE": "tools"}
        (turns,) = start(nodes, server, 1, queues="agents", **env)
        tools = start(nodes, server, 2, queues="tools", **env)
        with closed_gate(sql):
            run = await agent.start("go")
            await until(lambda: at_the_gate(sql))
            holder = sql.value("select node from live_jobs")
            next(node for node in tools if node.registration == holder).kill()
        result = await run.result(timeout=60)
        for node in (turns, *tools):
            if node.alive:
                node.terminate()
                assert node.wait() == 0
        spans = [span for span in collector.spans if span.name not in ("rescue", "prune")]

    (root,) = [span for span in spans if span.parent_id is None]
    steps = sorted((s for s in spans if s.kind == "consumer"), key=lambda span: span.start)
    assert root.name == "invoke_agent plain"
    assert {span.trace_id for span in spans} == {root.trace_id}
    (call,) = [span for span in spans if span.name == "execute_tool refund"]
    assert [step.parent_id for step in steps] == [each.span_id for each in (root, call, call, root)]
    assert (call.parent_id, call.failed) == (root.span_id, False)
    assert [span.parent_id for span in spans if span.name == "wait rescue"] == [call.span_id]
    assert [
        tuple(step.attributes[f"messaging.stepwell.{key}"] for key in ("worker", "outcome"))
        for step in steps
    ] == [
        ("plain.start", "completed"),
        ("plain.tool.refund", "rescued"),
        ("plain.tool.refund", "completed"),
        ("plain.turn", "completed"),
    ]
    counted = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans)
    assert counted == result.usage.input_tokens == 400
