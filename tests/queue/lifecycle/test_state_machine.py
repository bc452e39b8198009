"""Any order of enqueues, claims, finishes and operators' changes, against the model."""

import json
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from stepwell.queue.admin import job_admin, job_info
from stepwell.queue.db.connection import execute_on_sync
from stepwell.queue.db.statement import Schema
from stepwell.queue.jobs.job_error import note
from stepwell.queue.lifecycle import checkpoints, enqueue
from stepwell.queue.lifecycle.claim import orphans
from stepwell.queue.lifecycle.cursor import Cursor
from stepwell.queue.lifecycle.exchange import ClaimRequest, WakeupCursor, exchange
from stepwell.queue.lifecycle.finish import Outcome
from tests.queue.lifecycle.model import LATER, RULES, Job, Model
from tests.support.hand import ids, work

KINDS = ["completed", "next", "failed", "discarded", "snoozed", "released", "cancelled"]

delays = st.sampled_from([0, 0, LATER])
new_jobs = st.lists(
    st.tuples(st.sampled_from([None, *RULES]), delays, st.integers(4, 5), st.integers(1, 2)),
    min_size=1,
    max_size=3,
)
endings = st.lists(st.tuples(st.sampled_from(KINDS), delays), min_size=2, max_size=4)
positions = st.integers(0, 11)

_STORED = """
select id, state, attempt, max_attempts, args, result, jsonb_array_length(errors), checkpoint
from jobs left join (
    select id, checkpoint from live_jobs union all select id, checkpoint from finished_jobs
) saved using (id)
order by id
"""


def pick(things, position):
    """Counts from the newest."""
    return things[-1 - position % len(things)]


class Queue(RuleBasedStateMachine):
    """One node, with no sweep to hide a missing wake-up. It never registers, so can be rescued."""

    def __init__(self, conn, schema, seen):
        super().__init__()
        self.conn, self.schema, self.seen = conn, Schema(schema), seen
        self.model, self.cursor, self.wakeup_cursor = Model(), Cursor(), WakeupCursor()
        self.claims, self.numbers = [], count(1)
        conn.execute("delete from live_jobs; delete from finished_jobs; delete from unique_keys")

    @initialize(jobs=new_jobs, endings=endings)
    def begin(self, jobs, endings):
        self.enqueue([(None, 0, 5, 1), (None, 0, 5, 2), *jobs])
        self.claim_and_finish(endings)

    @rule(jobs=new_jobs)
    def enqueue(self, jobs):
        self.model.now += 1
        given = [({"n": next(self.numbers)}, *job) for job in jobs]
        specs = [
            work(args, unique=RULES.get(key), delay=delay, priority=level, max_attempts=most).spec
            for args, key, delay, level, most in given
        ]
        refs = self.run(enqueue.insert(specs, False))
        for ref, (args, key, delay, level, most) in zip(refs, given, strict=True):
            holder = self.model.enqueue(Job(ref.id, self.model.now + delay, args, level, most, key))
            assert ref.duplicate == (holder is not None)
            if holder:
                assert ref.id == holder.id
                self.seen.add(f"duplicate: {key}")

    @rule(free=st.integers(1, 4))
    def claim(self, free):
        self.exchange()  # As on a node, a job behind the cursor is first heard of.
        reply = self.exchange(requests=[ClaimRequest("default", free, self.cursor.ranges(), False)])
        self.cursor.advance(reply.scans["default"].now, reply.scans["default"].reached)
        assert ids(reply.claims) == ids(self.model.line(suspects=False)[:free])
        self.take(reply.claims)

    @rule()
    def claim_a_suspect(self):
        suspects = ids(self.model.line(suspects=True))
        claims = self.exchange(requests=[ClaimRequest("default", 1, [], True)]).claims
        assert len(claims) == min(1, len(suspects))
        assert set(ids(claims)) <= set(suspects)
        self.take(claims)

    @rule(endings=endings)
    def claim_and_finish(self, endings):
        self.claim(len(endings))
        self.report([(claim, *end) for claim, end in zip(self.holding(), endings, strict=False)])

    @precondition(lambda self: self.claims)
    @rule(position=positions, kind=st.sampled_from([*KINDS, "rescued"]))
    def finish_under_any_claim(self, position, kind):
        self.report([(pick(self.claims, position), kind, 0)])

    @precondition(lambda self: self.claims)
    @rule(position=positions)
    def save_under_any_claim(self, position):
        claim, value = pick(self.claims, position), next(self.numbers)
        job = self.model.held(claim)
        assert self.run(checkpoints.save(claim, "checkpoint", str(value))) == (job is not None)
        if job:
            job.checkpoint = value

    @rule(times=st.sampled_from([1, 2, 5]))
    def crash(self, times):
        for _ in range(times):
            self.claim(1)
            self.claim_a_suspect()
            found = self.run(orphans(1000))
            assert sorted(ids(found)) == sorted(ids(self.holding()))
            self.report([(claim, "rescued", 0) for claim in found])

    @precondition(lambda self: self.model.jobs)
    @rule(position=positions)
    def retry(self, position):
        self.change("retry", pick(list(self.model.jobs.values()), position))

    @precondition(lambda self: self.model.jobs)
    @rule(how=st.sampled_from(["cancel", "delete"]), position=positions)
    def remove(self, how, position):
        self.change(how, pick(list(self.model.jobs.values()), position))

    @rule(how=st.sampled_from(["cancel", "delete", "retry"]), kind=st.sampled_from(KINDS))
    def change_under_a_worker(self, how, kind):
        self.claim(1)
        for claim in self.holding()[-1:]:
            self.change(how, self.model.jobs[claim.id])
            self.report([(claim, kind, 0)])

    @rule(key=st.sampled_from(list(RULES)), kind=st.sampled_from(KINDS))
    def contest_a_key(self, key, kind):
        rival = [(key, 0, 0, 1)]
        self.enqueue(rival)
        self.claim(1)
        self.enqueue(rival)
        for claim in self.holding()[-1:]:
            self.report([(claim, kind, 0)])
            self.enqueue(rival)
            self.change("retry", self.model.jobs[claim.id])

    def change(self, how, job):
        self.model.now += 1
        self.seen.add(f"{how}: {'ended' if job.ended else 'running' if job.token else 'waiting'}")
        expected = [job.id] if getattr(self.model, how)(job) else []
        assert self.run(job_admin.change(how, [job.id], False)) == expected

    @invariant()
    def the_rows_are_the_models(self):
        assert self.conn.execute(_STORED).fetchall() == [
            (j.id, j.state, j.attempt, j.max_attempts, j.args, j.result, j.errors, j.checkpoint)
            for _, j in sorted(self.model.jobs.items())
        ]

    def report(self, endings):
        self.model.now += 1
        outcomes, expected, parents = [], [], []
        for claim, kind, delay in endings:
            outcome, details = self.outcome(claim, kind, delay)
            outcomes.append(outcome)
            if (job := self.model.held(claim)) is None:
                expected.append("lost")
                self.seen.add("stale: " + ("claimed again" if self.is_running(claim) else "idle"))
                continue
            verdict = self.model.finish(
                job, outcome.kind, details.get("delay"), json.loads(details.get("result", "null"))
            )
            expected.append(verdict)
            self.seen.add(f"{kind}: {verdict}")
            if kind == "next":
                parents.append(claim.id)
        finished = self.exchange(outcomes).finished
        assert [finished.verdict(outcome) for outcome in outcomes] == expected
        self.adopt_successors(parents)

    def outcome(self, claim, kind, delay):
        details = {}
        if kind == "failed":
            kind = "retry" if claim.attempts_left > 1 else "discarded"
        if kind == "next":
            kind, details["next"] = "completed", [work({"after": claim.id}).spec]
        if kind == "completed":
            details["result"] = str(next(self.numbers))
        if kind in ("retry", "snoozed"):
            details["delay"] = delay
        if kind in ("retry", "discarded", "cancelled", "rescued"):
            details["error"] = note("Error", "no")
        return Outcome(claim.id, claim.token, kind, **details), details

    def adopt_successors(self, parents):
        self.model.now += 1
        query = "select id from jobs where id <> all(%s::bigint[]) order by id"
        born = self.conn.execute(query, [list(self.model.jobs)]).fetchall()
        assert len(born) == len(parents)
        for (job_id,) in born:
            [info] = self.run(job_info.get(job_id))
            parents.remove(info.args["after"])
            self.model.enqueue(Job(job_id, self.model.now, info.args))

    def take(self, claims):
        for claim in claims:
            job = self.model.jobs[claim.id]
            job.token, job.attempt = claim.token, job.attempt + 1
            assert (claim.attempt, claim.rescues) == (job.attempt, job.rescues)
            assert claim.attempts_left == job.max_attempts - job.failures > 0
        self.claims += claims

    def holding(self):
        return list(filter(self.model.held, self.claims))

    def is_running(self, claim):
        return claim.id in ids(self.holding())

    def exchange(self, outcomes=(), requests=()):
        claimant = {"node": 1, "token": next(self.numbers), "workers": ["work"], "prefixes": []}
        reply = self.run(
            exchange(
                claimant=claimant,
                queues=["default"],
                outcomes=outcomes,
                free_slots={},
                requests=requests,
                wakeup_cursor=self.wakeup_cursor,
                horizon=600,
                notify=False,
            )
        )
        self.wakeup_cursor = reply.wakeup_cursor
        self.cursor.add(span for _, span in reply.woken.get("default", ()))
        return reply

    def run(self, statement):
        return execute_on_sync(self.conn, self.schema, statement)


@pytest.mark.slow
def test_the_queue_does_what_the_model_does(sql):
    seen = set()
    with sql.connect(autocommit=True) as conn:
        conn.execute("set synchronous_commit = off")
        run_state_machine_as_test(
            lambda: Queue(conn, sql.schema, seen),
            settings=settings(
                max_examples=50,
                stateful_step_count=30,
                derandomize=True,
                phases=[
                    Phase.generate
                ],  # Shrinking takes minutes, and the steps are printed anyway.
                database=None,
                deadline=None,
                suppress_health_check=[HealthCheck.too_slow],
            ),
        )

    # The run means little unless it reached these.
    assert seen >= {
        *(f"duplicate: {key}" for key in RULES),
        *(f"{kind}: {kind}" for kind in ("completed", "snoozed", "released", "cancelled")),
        *("next: completed", "failed: retry", "failed: discarded"),
        *("rescued: rescued", "rescued: discarded", "stale: idle", "stale: claimed again"),
        *("cancel: running", "retry: ended", "retry: waiting", "delete: running", "delete: ended"),
    }
