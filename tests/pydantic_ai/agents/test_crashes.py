"""A durable run survives the kill of its node on either side of each of its commits."""

import asyncio
import json
import signal
from collections import Counter

import pytest

from stepwell.agents import Reply, ToolCall
from tests.pydantic_ai.agents import doomed
from tests.pydantic_ai.agents.serving import served
from tests.support.waiting import until

__all__ = ["served"]

pytestmark = pytest.mark.slow

TURNS = [
    [("look", 0), ("write", -1), ("pay", 2), ("refund", 3), ("look", 4)],
    [("write", -2)],
    [("write", 5), ("final_result", None)],
]


def script(messages):
    turn = sum(each.role == "assistant" for each in messages)
    told = " | ".join(each.text for each in messages if each.role == "tool")
    calls = [
        ToolCall(name, {"text": told} if n is None else {"n": n}, f"call_{turn}_{at}")
        for at, (name, n) in enumerate(TURNS[turn])
    ]
    return Reply("", calls)


async def test_a_run_survives_a_kill_on_either_side_of_every_commit(
    make_app, served, sql, nodes, tmp_path
):
    sql("create table writes (point text, tool text, n int)")
    log, app = tmp_path / "log", make_app(lease=3, poll=0.25)
    agent = doomed.define(app, served(script), log, holds=False)
    [server] = served.servers

    def noted(kind, point=None):
        lines = [line.split("\t") for line in log.read_text().splitlines()]
        return [name for whose, what, name in lines if what == kind and point in (None, whose)]

    def requests_of(point):
        own = (each for each in server.requests if each["messages"][1]["content"] == point)
        return [json.dumps(each).replace(point, "") for each in own]

    def writes_of(point):
        return sorted(sql("select tool, n from writes where point = %s", point))

    async def approving_until(condition):
        async def approve():
            for approval in await agent.approvals():
                await agent.approve(approval.id)
            return condition()

        await until(approve, timeout=60)

    def live_jobs():
        return sql.column("select id from live_jobs where queue = 'agents'")

    async with app.running():
        calm = await agent.start("calm", partition="calm")
        await approving_until(lambda: not live_jobs())
        usual = await calm.result(timeout=30)
    assert writes_of("calm") == [("look", 0), ("look", 4), ("pay", 2), ("refund", 3), ("write", 5)]
    assert "That was try 2." in usual.output.text
    jobs = noted("starting")
    assert sum("next_calls" in job for job in jobs) >= 4

    # A job that is starting stands just after the commit of those before it.
    points = [f"{side} {job}" for job in jobs for side in ("starting", "committing")]
    env = {"MODEL_URL": server.base_url, "LOG": log}
    node = nodes.start("tests.pydantic_ai.agents.doomed:app", env=env)
    async with app:
        runs = [await agent.start(point, partition=point) for point in points]
        await approving_until(lambda: len(noted("held")) == len(points) == len(live_jobs()))
    node.kill()
    assert node.wait() == -signal.SIGKILL
    async with app.running():
        await approving_until(lambda: not live_jobs())
        results = await asyncio.gather(*(run.result(timeout=30) for run in runs))

    def places(names):
        return Counter(name.partition(" #")[0] for name in names)

    turns = [job for job in jobs if job.startswith(("shop.start", "shop.turn"))]
    for point, result in zip(points, results, strict=True):
        side, _, job = point.partition(" ")
        requests, ran = requests_of("calm"), noted("ran", "calm")
        if side == "committing":  # Only the work that had not been committed is done again.
            ran += [job] * (job in ran)
            if job in turns[: len(requests)]:
                requests.insert(turns.index(job), requests[turns.index(job)])
        assert (result.output, result.turns) == (usual.output, usual.turns), point
        assert requests_of(point) == requests, point
        assert places(noted("ran", point)) == places(ran), point
        assert writes_of(point) == writes_of("calm"), point
