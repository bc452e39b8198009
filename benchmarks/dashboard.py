"""How long each page of the dashboard takes with a large history.

uv run python -m benchmarks.dashboard [--jobs 5000000] [--calls 2000000] [--trials 30]

It fills a private server, starts `stepwell web`, and loads each page in Debian's chromium, to the
load event, with the styles and scripts in its cache. The status is 1 if any load missed the target,
though it be the first, for which the server has nothing cached. A Usage page may load before its
sums are ready, so the time until it first shows them is given too.
"""

import argparse
import asyncio
import json
import logging
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from playwright.sync_api import sync_playwright

from benchmarks.machine import describe_hardware
from benchmarks.server import private_server
from stepwell import App, Job, Workflow
from stepwell.agents import Agent, Caps, ModelError, Price, Reply, ToolCall
from stepwell.queue.admin import charts
from stepwell.testing import ScriptedModel
from tests.web.browser import QUIET

TARGET_MS = 300
LOADS = 5
BACKLOG = 50_000
CONVERSATIONS = 300
TENANTS = 5000
CAPS = 100
APPROVALS = 100
WORKFLOWS = 25
TRIAL_TURNS = 10_000

# An hour's jobs, spread over its partitions. One in 200 was discarded, and so is kept for a week.
HISTORY = """
    insert into finished_jobs (
        id, expires_at, finished_at, state, result, run_at, created_at, started_at, attempt,
        max_attempts, priority, queue, worker, args, errors
    )
    select n, at + case when failed then interval '7 days' else interval '2 hours' end, at,
           case when failed then 'discarded' else 'completed' end, '"sent"', at, at, at, 1, 20, 0,
           'queue_' || n %% 8, 'worker_' || n %% 40, json_build_object('user_id', n),
           case when failed then jsonb_build_array(jsonb_build_object(
               'attempt', 1, 'at', at, 'type', 'ValueError', 'message', 'no such user'
           )) end
    from generate_series(1, %(jobs)s) n,
         lateral (select now() - interval '1 hour' * (1 - n::float8 / %(jobs)s), n %% 200 = 0)
             job (at, failed)
"""

# Every point of every chart: eight queues' activity, and a week of the leader's samples.
ACTIVITY = """
    insert into activity (
        width, at, queue, attempts, completed, retried, discarded, waited, longest_wait
    )
    select width, date_bin(step, now(), 'epoch') - n * step, 'queue_' || queue,
           200 * width, 198 * width, width, width, 2 * width, 0.1
    from unnest(%(widths)s::integer[]) width, make_interval(secs => width) step,
         generate_series(1, %(points)s) n, generate_series(0, 7) queue
    on conflict do nothing
"""
SAMPLES = """
    insert into storage_samples (at, tables)
    select at - n * interval '1 minute', tables
    from (select * from storage_samples order by at limit 1) first, generate_series(1, 7 * 1440) n
"""

# Thirty days of model calls. A tenth are one tenant's, some have no price and some are bounds.
LEDGER = """
    insert into ledger_entries (
        called_at, job_id, input_tokens, output_tokens, is_bound, is_open, dollars, agent, model,
        partition
    )
    select now() - interval '29 days' * (1 - n::float8 / %(calls)s), n, 500 + n %% 3000, n %% 700,
           n %% 997 = 0, false, case when n %% 7 > 0 then (1 + n %% 90) / 10000.0 end,
           'agent_' || n %% 11, 'model_' || n %% 7,
           'tenant_' || case when n %% 10 = 0 then 1 else abs(hashint8(n)) %% %(tenants)s end
    from generate_series(1, %(calls)s::bigint) n
"""

# The largest trials, which repeat the stored replies. The newest has a live job for every other
# turn, and the one before it was cancelled halfway.
TRIALS = """
    with trial as (
        insert into trials (
            id, created_at, sampled, compares, candidate, agent, worker, queue, budget
        )
        select 'trial' || n, now() - n * interval '1 hour', %(turns)s, false, 'candidate',
               'support', 'candidate.trial', 'agents', '{}'
        from generate_series(1, %(trials)s) n
        returning id
    ), account as (
        insert into accounts (run_id) select id from trial
    ), reply as (
        select row_number() over () - 1 as place, count(*) over () as places, run_id, position
        from messages message where is_reply(message)
    )
    insert into trial_turns (
        trial_id, number, run_id, position, job_id, verdict, difference, before, after, copies
    )
    select id, n, run_id, position, case id when 'trial1' then last_job - n else 0 end, result.*
    from trial cross join generate_series(1, %(turns)s) n
    cross join (select max(id) from live_jobs) backlog (last_job)
    join reply on place = n %% (select places from reply limit 1)
    left join lateral (
        select case when n %% 5 = 0 then 'different' else 'same' end, 'answer', figures, figures,
               json_build_object('reply', json_build_object(
                   'role', 'assistant', 'text', repeat('Done, and here is why. ', 30)
               ))
        from cast('{"dollars": "0.01", "seconds": 1.5, "tokens": 900}' as jsonb) figures
    ) result on id not in ('trial1', 'trial2') or n %% 2 = 0
    order by id, n
"""


def fill_history(url: str, jobs: int, calls: int) -> None:
    App(url).migrate_sync()
    with psycopg.connect(url, autocommit=True, options="-c search_path=stepwell") as conn:
        while conn.execute("select attach_partition()").fetchall()[0][0]:
            pass
        conn.execute(HISTORY, {"jobs": jobs})
        conn.execute(LEDGER, {"calls": calls, "tenants": TENANTS})
        conn.execute("select setval('job_ids', %s)", [jobs])
        conn.execute("vacuum analyze")
        conn.execute("checkpoint")


def fill_charts(url: str) -> None:
    with psycopg.connect(url, autocommit=True, options="-c search_path=stepwell") as conn:
        conn.execute(ACTIVITY, {"widths": list(charts.WIDTHS), "points": charts.POINTS})
        if not conn.execute(SAMPLES).rowcount:
            raise SystemExit("the node took no sample of the tables")


def fill_trials(url: str, trials: int, conversation: str) -> int:
    """Gives the position of the conversation's last turn."""
    with psycopg.connect(url, autocommit=True, options="-c search_path=stepwell") as conn:
        conn.execute(TRIALS, {"trials": trials, "turns": TRIAL_TURNS})
        conn.execute("vacuum analyze trial_turns")
        last = "select max(position) from messages where conversation_id = %s"
        return conn.execute(last, [conversation]).fetchall()[0][0]


async def add_the_rest(url: str) -> tuple[int, str]:
    """Enough to fill the other pages. Gives a workflow and the longest conversation."""
    logging.getLogger("stepwell").addHandler(logging.NullHandler())  # One run fails on purpose.
    app = App(url)

    @app.worker
    async def work(job: Job) -> None: ...

    def script(messages):
        if messages[-1].text == "fail":
            raise ModelError("the request was refused", retryable=False)
        tool = "pay" if messages[-1].text == "pay" else "act"
        return "Done." if messages[-1].role == "tool" else Reply("", [ToolCall(tool)])

    prices = {"scripted": Price(input=3, output=15)}
    agent = Agent(app, "support", model=ScriptedModel(script), prices=prices)

    @agent.tool
    async def act() -> str:
        return "x" * 1000

    @agent.tool(approval=True)
    async def pay() -> None: ...

    workflow = Workflow("tree")
    for number in range(200):
        workflow.add(str(number), work.new(), after=[str((number - 1) // 3)] if number else [])
    async with app.running():
        refs = [await app.workflows.enqueue(workflow) for _ in range(WORKFLOWS)]
        for number in range(APPROVALS):
            await agent.start("pay", partition=f"tenant_{number % 5}", owner=f"user_{number}")
        failed = await agent.start("fail", partition="tenant_3")
        runs = [
            await agent.start(f"question {number}", partition=f"tenant_{number % 5}")
            for number in range(CONVERSATIONS)
        ]
        runs.append(await agent.send(failed.conversation_id, "again"))
        runs += [await agent.send(runs[0].conversation_id, "again") for _ in range(50)]
        for run in runs:
            await run.result(timeout=300)
        for ref in refs:
            await app.workflows.wait(ref.id, timeout=300)
        if len(await agent.approvals()) < APPROVALS:
            raise SystemExit("not every approval was asked for")
    for number in range(CAPS):
        await Caps(app).set(f"tenant_{number}", dollars=1000)
    await app.enqueue_many([work.new()] * BACKLOG)
    return refs[0].id, runs[0].conversation_id


@contextmanager
def served(url: str) -> Iterator[str]:
    command = [sys.executable, "-m", "stepwell", "web", "--no-auth", "--port", "0"]
    command += ["--database-url", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def measure(root: str, paths: list[str]) -> Iterator[tuple[str, float, list[float], float]]:
    """Each path, its median time to the first byte, each load's time, and the wait for its sums."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=QUIET)
        page = browser.new_page()
        for _ in range(10):  # The browser's own start is not the dashboard's.
            page.goto(f"{root}absent")
        for path in paths:
            timings, began = [], time.monotonic()
            for _ in range(LOADS):
                if not page.goto(root + path).ok:
                    raise SystemExit(f"/{path} was refused")
                timings.append(page.evaluate("performance.getEntriesByType('navigation')[0]"))
            first_byte = statistics.median(each["responseStart"] for each in timings)
            summing, waited = page.get_by_text("Summing the ledger"), 0.0
            if summing.count():
                summing.wait_for(state="detached", timeout=600_000)
                waited = time.monotonic() - began
            yield path, first_byte, [each["loadEventStart"] for each in timings], waited


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5_000_000)
    parser.add_argument("--calls", type=int, default=2_000_000)
    parser.add_argument("--trials", type=int, default=30)
    given = parser.parse_args()
    jobs, calls = given.jobs, given.calls
    print(f"{jobs:,} jobs and {calls:,} model calls, on {json.dumps(describe_hardware())}\n")
    with private_server() as url:
        fill_history(url, jobs, calls)
        workflow, conversation = asyncio.run(add_the_rest(url))
        fill_charts(url)
        turn = fill_trials(url, given.trials, conversation)
        paths = [
            *("", "?span=24h", "jobs", "jobs?state=discarded", "jobs?state=executing"),
            *(
                "jobs?queue=queue_3&state=completed",
                "jobs?worker=absent",
                'jobs?args={"user_id":1}',
            ),
            *("jobs?error=ValueError", "jobs?error=Absent", "jobs?ids=1"),
            *(f"jobs?workflow={workflow}", f"jobs?conversation={conversation}"),
            *("jobs/1", f"jobs/{jobs // 2}", "workflows", f"workflows/{workflow}"),
            *("conversations", f"conversations/{conversation}", "approvals"),
            "conversations?partition=tenant_3&any_failed=true",
            "conversations?search=question+7",
            f"conversations/{conversation}/turns/{turn}",
            *("trials", "trials/trial1", "trials/trial1?verdict=pending", "trials/trial1/turns/10"),
            *("usage", "usage?partition=tenant_1", "usage?partition=tenant_7"),
            *("storage", "storage?span=7d"),
        ]
        print("| Page | First byte, ms | Loaded, ms | Slowest load, ms |\n|---|--:|--:|--:|")
        slowest, waits = 0.0, []
        with served(url) as root:
            for path, first_byte, loads, waited in measure(root, paths):
                median, slowest = statistics.median(loads), max(slowest, *loads)
                print(f"| `/{path[:40]}` | {first_byte:.0f} | {median:.0f} | {max(loads):.0f} |")
                if waited:
                    waits.append(f"`/{path}` showed its first sums after {waited:.1f} s.")
    print(f"\nThe slowest load took {slowest:.0f} ms. The target is {TARGET_MS} ms.")
    print(*waits, sep="\n")
    sys.exit(slowest > TARGET_MS)


if __name__ == "__main__":
    main()
