"""The shop's work: getting it under way, and checking that it reads back and ends as it should."""

import asyncio
import json
import signal
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise

from stepwell import App
from stepwell.agents import Conversations
from tests.support.sql import Sql
from tests.upgrade.databases import wait_until_unused
from tests.upgrade.programs.read_work import events_between, read
from tests.upgrade.releases import TODAY

ANSWERS = {
    "duplicates": [True] * 4,
    "signal is new": False,
    "rate is spent": True,
    "key gives its run": True,
    "approvals": ["applied"] * 3,
    "held by the rate": 2,
}

EFFECTS = [
    *["completed", "available", "scheduled", "retryable", "discarded", "new"],
    *["daily", "last draft", "unwanted was cancelled"],
    *["rescued from halfway", "behind the limit", *["metered"] * 4],
    *["halted 1", "halted 2", "in turn from halfway", "next in turn"],
    *["quick part", "paused part", "joined"],
    *["page 1", "page 2", "bound page 1 and page 2", "published"],
    *["early: kept", "late: by SQL", "whispered: a secret", "confided: another secret"],
    *["refunded hat", "refunded kettle", "refunded vase", "bought atlas", "bank 7: paid"],
    *["weighed teapot", "packed teapot"],
]

IN_ORDER = [
    ("halted 1", "halted 2"),
    ("in turn from halfway", "next in turn"),
    ("paused part", "joined"),
    ("bound page 1 and page 2", "published"),
]

# Each run's output, or why it failed.
ENDINGS = {
    "answered": ["support: refunded hat", "support heard: Goodbye"],
    "approving": ["support: refunded kettle"],
    "capped": ["budget"],
    "delegating": ["support: researcher: bought atlas"],
    "handed": ["billing: bank 7: paid", "billing heard: Who is this?"],
    "packing": ["support: packed teapot", "support heard: Thanks"],
    "streaming": ["Long ago, the end."],
}


def begin_work(version, url):
    """Returns what that version then reads."""
    version.run(url, "-m", "tests.upgrade.programs.begin_work", status=-signal.SIGKILL)
    wait_until_unused(url)
    return json.loads(version.run(url, "-m", "tests.upgrade.programs.read_work"))


def losses(before, after, path=""):
    """Where a value has changed or gone. A later release may add fields, and nothing else."""
    if path.endswith("/steps"):  # The first release listed a run's children only apart from these.
        before, after = ([s for s in each if s["kind"] != "child"] for each in (before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            if key in after:
                yield from losses(value, after[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from losses(*pair, f"{path}/{index}")
    elif (type(before), before) != (type(after), after):
        yield f"{path} was {before!r}, and is {after!r}"


def assert_reads_back(url, before):
    after = asyncio.run(read(url))
    assert list(losses(before, after)) == []
    runs = [run for each in after["conversations"].values() for run in each["runs"]]
    priced = [run for run in runs if run["dollars"] is not None]
    assert [sum(Decimal(step["dollars"] or 0) for step in run["steps"]) for run in priced] == [
        Decimal(run["dollars"]) for run in priced
    ]


def assert_runs_to_its_end(url, before, version=TODAY):
    assert json.loads(version.run(url, "-m", "tests.upgrade.programs.end_work")) == ANSWERS
    after = asyncio.run(read(url))
    _assert_jobs_ended(url, before, after)
    _assert_runs_ended(before["conversations"], after["conversations"])
    asyncio.run(_assert_cursors_go_on(url, before["conversations"], after["conversations"]))


def _assert_jobs_ended(url, before, after):
    with Sql(url, "stepwell") as sql:
        effects = sql.column("select name from public.effects order by position")
        ticks = sql.column("select due_at from jobs where worker = 'tick' order by due_at")
        failed = sql(
            "select args ->> 'name', state from jobs where state in ('cancelled', 'discarded')"
        )
    assert Counter(effects) == Counter(EFFECTS)
    for earlier, later in IN_ORDER:
        assert effects.index(earlier) < effects.index(later)
    assert sorted(failed) == [
        ("cancelled", "cancelled"),
        ("halting", "discarded"),
        ("unwanted", "cancelled"),
    ]
    assert {later - earlier for earlier, later in pairwise(ticks)} == {timedelta(seconds=1)}
    assert [flow["info"]["state"] for flow in after["workflows"]] == ["completed"]
    assert (len(before["halted"]), after["halted"]) == (1, [])
    assert [job["result"] for job in after["decrypted"]] == [
        "confided: another secret",
        "whispered: a secret",
    ]
    assert "secret" not in json.dumps(after["view"])


def _assert_runs_ended(before, after):
    endings = {
        name: [run["reason"] or run["output"] for run in after[name]["runs"]] for name in ENDINGS
    }
    assert endings == ENDINGS
    for name, conversation in before.items():
        messages = conversation["export"]["messages"]
        assert list(losses(messages, after[name]["export"]["messages"][: len(messages)])) == []

    # Two turns each for the run and its sub-agent, of which one each was charged beforehand.
    [spent_before], [spent] = before["delegating"]["spent"], after["delegating"]["spent"]
    assert (spent_before["turns"], spent["turns"]) == (2, 4)
    assert float(spent["dollars"]) > float(spent_before["dollars"]) > 0


async def _assert_cursors_go_on(url, before, after):
    """A reader that reconnects ends up with what a new reader sees."""
    async with App(url) as app:
        for name, conversation in before.items():
            seen, now = conversation["events"], after[name]
            rest = await events_between(Conversations(app), name, seen[-1]["cursor"], now["cursor"])
            assert _on_show(seen + rest) == _on_show(now["events"]), name


def _on_show(events):
    shown = []
    for event in events:
        if event["type"] == "reset":
            assert shown.pop()[0] == "text"
        else:
            shown.append((event["type"], event["run_id"], event.get("text")))
    return shown
