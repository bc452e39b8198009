"""The work of a run, drawn from its seed, and what must come of it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random

from faultrun.sizes import NODES
from faultrun.workload import conversations, plans, workers
from faultrun.workload.conversations import Conversation
from faultrun.workload.effects import LEVELS, ORM_WRITERS, level_for
from faultrun.workload.planner import planner, reviewing
from faultrun.workload.plans import Plan
from stepwell import NewJob, Workflow


@dataclass
class Batch:
    """What one of the client's transactions enqueues."""

    number: int
    jobs: list[NewJob] = field(default_factory=list)
    workflows: list[Workflow] = field(default_factory=list)
    conversations: list[Conversation] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    roots: set[str] = field(default_factory=set)
    """The keys of the jobs that the transaction itself inserts."""
    endings: dict[str, str] = field(default_factory=dict)
    """The state that each job ends in, by key, successors included. Plans' jobs are not in it."""
    results: dict[str, object] = field(default_factory=dict)
    waits_for: dict[str, list[str]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        """The evidence needs what must come of the work, and not the work."""
        return {**vars(self), "jobs": [], "workflows": []}

    def add(self, key: str, job: NewJob, *successors: str, ending: str = "completed") -> None:
        self.jobs.append(job)
        self.expect(key, *successors, ending=ending)

    def expect(self, key: str, *successors: str, ending: str = "completed") -> None:
        self.roots.add(key)
        self.endings |= {key: ending} | dict.fromkeys(successors, "completed")


def _single(new: Callable[[str], NewJob]) -> Callable[[Batch, str, Random], None]:
    return lambda batch, key, random: batch.add(key, new(key))


def _scheduled(batch: Batch, key: str, random: Random) -> None:
    options = {"delay": random.uniform(0, 2), "priority": random.randrange(10)}
    batch.add(key, workers.quick.new(key).options(**options))


def _chain(batch: Batch, key: str, random: Random) -> None:
    left = random.randint(1, 8)
    batch.add(key, workers.chain.new(key, left), *(key + ">" * n for n in range(1, left + 1)))


def _fan_out(batch: Batch, key: str, random: Random) -> None:
    parts = [f"{key}/{part}" for part in range(random.randint(2, 10))]
    batch.add(key, workers.fan_out.new(key, len(parts)), *parts, f"{key}/then")
    batch.waits_for[f"{key}/then"] = parts


def _workflow(batch: Batch, key: str, random: Random) -> None:
    """A diamond, one side of which grows. In some, the other side is discarded."""
    first, left, right, last, cleanup, success, end = (
        f"{key}/{name}" for name in ("first", "left", "right", "last", "cleanup", "success", "end")
    )
    grown = [f"{right}/{part}" for part in range(random.randint(1, 5))]
    doomed = random.random() < 0.2
    flow = Workflow(key, on_success=workers.quick.new(success), on_end=workers.quick.new(end))
    flow.add("first", workers.part.new(first))
    side = workers.unruly.new(left, "exits") if doomed else workers.flaky.new(left)
    flow.add("left", side, after="first")
    flow.add("growing", workers.growing.new(right, len(grown)), after="first")
    flow.add("last", workers.gathering.new(last), after=["left", "growing"])
    flow.add("cleanup", workers.part.new(cleanup), after="left", if_failed="run")
    batch.workflows.append(flow)

    for member in (first, cleanup, end):
        batch.expect(member)
    batch.expect(right, *grown)
    if doomed:
        batch.expect(left, f"{left}/follow-up", ending="discarded")
    else:
        batch.expect(left)
        batch.results[last] = right
    for member in (last, success):
        batch.expect(member, ending="cancelled" if doomed else "completed")
    sides = [left, right, *grown]
    batch.waits_for |= {left: [first], right: [first], last: sides, cleanup: [left]}
    batch.waits_for |= {callback: [*sides, last, cleanup] for callback in (success, end)}


def _sequence(batch: Batch, key: str, random: Random) -> None:
    keys = [f"{key}/{place}" for place in range(random.randint(2, 5))]
    for each in keys:
        worker = workers.flaky if random.random() < 0.1 else workers.part
        batch.add(each, worker.new(each).options(sequence=key))
    batch.waits_for |= {later: [earlier] for earlier, later in itertools.pairwise(keys)}


def _scheduling(batch: Batch, key: str, random: Random) -> None:
    batch.add(key, workers.scheduling.new(key), f"{key}/once")


def _signal(batch: Batch, key: str, random: Random) -> None:
    """The signal may be sent before the wait, during it, or as it begins."""
    sender = workers.signalling.new(f"{key}/sender", key)
    batch.add(f"{key}/sender", sender.options(delay=random.choice([0, 0, 0.5])))
    batch.add(key, workers.listening.new(key))
    batch.results[key] = f"{key}/sender"


def _resuming(batch: Batch, key: str, random: Random) -> None:
    steps = random.randint(1, 3)
    batch.add(key, workers.resuming.new(key, steps))
    batch.results[key] = list(range(steps))


def _chunked(batch: Batch, key: str, random: Random) -> None:
    batch.add(key, workers.chunked.new(key))
    batch.results[key] = key


def _through_orm(batch: Batch, key: str, random: Random, writer: str | None = None) -> None:
    """By name, since only nodes import these workers."""
    args = {"key": key, "is_flaky": random.random() < 0.2}
    batch.add(key, NewJob.named(writer or random.choice(ORM_WRITERS), args), f"{key}/next")


def _sample_orm(batch: Batch, random: Random) -> None:
    """The first batches take turns, so that even a tiny run has each writer at each level."""
    writer = ORM_WRITERS[batch.number % len(ORM_WRITERS)]
    level = LEVELS[batch.number // len(ORM_WRITERS) % len(LEVELS)]
    keys = (f"o{batch.number}.{index}" for index in itertools.count())
    _through_orm(batch, next(key for key in keys if level_for(key) == level), random, writer)


def _rivals(batch: Batch, key: str, random: Random) -> None:
    """Jobs of several batches, and the client too, ask for one unique job."""
    wanted = f"unique {batch.number // 3} {random.randrange(3)}"
    batch.add(key, workers.rival.new(key, wanted), wanted)
    if random.random() < 0.2:
        batch.jobs.append(workers.only_once(wanted))


UNRULY = {
    "exits": "discarded",
    "raises a huge error": "discarded",
    "times out": "discarded",
    "cancels itself": "cancelled",
    "returns no JSON": "completed",
    "returns odd text": "completed",
}


def _unruly(batch: Batch, key: str, random: Random) -> None:
    how, ending = random.choice(list(UNRULY.items()))
    job = workers.unruly.new(key, how, workers.ODD_TEXT + key)
    if how == "times out":
        job = job.options(timeout=0.1)
    batch.add(key, job, *([] if ending == "completed" else [f"{key}/follow-up"]), ending=ending)
    if how == "returns odd text":
        batch.results[key] = workers.ODD_TEXT + key


MIX = {
    _single(workers.quick.new): 900,
    _scheduled: 100,
    _single(workers.transactional.new): 35,
    _single(lambda key: workers.transactional.new(key, hold=0.2)): 10,
    _single(workers.threaded.new): 10,
    _through_orm: 25,
    _single(workers.slow.new): 30,
    _single(workers.lengthy.new): 2,
    _single(workers.flaky.new): 5,
    _single(workers.snoozing.new): 10,
    _chain: 30,
    _fan_out: 15,
    _workflow: 8,
    _sequence: 8,
    _scheduling: 10,
    _signal: 10,
    _resuming: 10,
    _chunked: 30,
    _rivals: 60,
    _unruly: 5,
}
_SAMPLERS = 20
"""So many batches have each of the rare kinds, so that even a tiny run has them at each level."""


def _press_on_limits(batch: Batch, random: Random) -> None:
    """Bursts, each of which asks for more than its queue allows."""
    for index in range(12 if batch.number % 3 == 0 else 0):
        key = f"l{batch.number}.{index}"
        batch.add(key, workers.limited.new(key).options(partition=f"tenant {index % 4}"))
    for index in range(25 if batch.number % 15 == 1 else 0):
        key = f"m{batch.number}.{index}"
        batch.add(key, workers.quick.new(key).options(queue="metered", weight=random.randint(1, 3)))


def add_hostages(batch: Batch) -> None:
    """Each node has one slot for them, so each gets one."""
    for node in range(NODES):
        key = f"h{batch.number}.{node}"
        batch.add(key, workers.hostage.new(key), ending="cancelled")


def _add_plan(batch: Batch, plan: Plan) -> None:
    """In a workflow or a sequence, the run's job stands between two plain ones."""
    batch.plans.append(plan)
    if plan.begun_by == "sql":
        return
    key, before, after = plan.key, f"{plan.key}/before", f"{plan.key}/after"
    job = planner.new(plan.prompt.text, context=plan.wire_format)
    batch.roots.add(key)
    if plan.begun_by == "job":
        batch.jobs.append(job)
        return
    if plan.begun_by == "workflow":
        flow = Workflow(key)
        flow.add("before", workers.flaky.new(before))
        flow.add("run", job, after="before")
        flow.add("after", reviewing.new(after), after="run", if_failed="run")
        batch.workflows.append(flow)
    else:
        jobs = (workers.flaky.new(before), job, workers.part.new(after))
        batch.jobs += [each.options(sequence=key) for each in jobs]
    batch.expect(before)
    batch.expect(after)
    batch.waits_for |= {key: [before], after: [key]}


def draw(number: int, jobs: int, runs: int, planned: range, random: Random) -> Batch:
    """A batch that leads to at least that many jobs of its own, and exactly that many runs.

    It also has the plans with the numbers in `planned`.
    """
    batch = Batch(number)
    _press_on_limits(batch, random)
    if 0 <= number < _SAMPLERS:
        for add in (_fan_out, _workflow, _sequence, _signal, _resuming):
            add(batch, f"j{number}.{len(batch.endings)}", random)
        _sample_orm(batch, random)
    while sum(not key.startswith("unique") for key in batch.endings) < jobs:
        (add,) = random.choices(list(MIX), list(MIX.values()))
        add(batch, f"j{number}.{len(batch.endings)}", random)
    if number == 1 and runs:  # In a tiny run, this is the first batch that has a run.
        batch.conversations.append(conversations.through_every_orm(f"c{number}.{runs}"))
        runs -= 1
    while runs:
        conversation = conversations.draw(f"c{number}.{runs}", runs, random)
        batch.conversations.append(conversation)
        runs -= len(conversation.prompts)
    for each in planned:
        _add_plan(batch, plans.draw(f"p{number}.{each}", each, random))
    return batch


def draw_all(jobs: int, runs: int, planned: int, count: int, random: Random) -> Iterator[Batch]:
    def share(total: int, number: int) -> int:
        return total * (number + 1) // count - total * number // count

    for number in range(count):
        its_plans = range(planned * number // count, planned * (number + 1) // count)
        yield draw(number, share(jobs, number), share(runs, number), its_plans, random)
