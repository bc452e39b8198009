"""The project's targets, each a figure or a ratio of two from the same run."""

import operator
from dataclasses import dataclass

from benchmarks.catalog import RUNTIMES
from benchmarks.medians import Medians

COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
# Two measurements of the same thing are never equal, so these ratios allow for noise.
NO_MORE = 1.05
LEVEL = 1.1


@dataclass(frozen=True)
class Target:
    label: str
    value: float | None
    comparison: str
    bound: float

    @property
    def verdict(self) -> str:
        return "met" if COMPARISONS[self.comparison](self.value, self.bound) else "not met"


def ratio(figure: float | None, base: float | None) -> float | None:
    return figure / base if figure is not None and base else None


def targets(medians: Medians) -> list[Target]:
    of = medians.of

    def to_peer(workload: str, figure: str, peer: str) -> float | None:
        return ratio(of(workload, figure), of(workload, figure, peer))

    def within(workload: str, figure: str, base: str) -> float | None:
        return ratio(of(workload, figure), of(workload, base))

    # A peer that is missing might have been the best.
    rates = [of("agent_steps", "steps_per_s", peer) for peer in RUNTIMES if peer != "stepwell"]
    best = None if None in rates else max(rates)
    steps = ratio(of("agent_steps", "steps_per_s"), best)
    traced = ratio(of("traced_steps", "steps_per_s"), best)
    last_rate = within("old_snapshot", "last_per_s", "free_per_s")
    last_claim = within("old_snapshot", "last_claim_ms", "free_claim_ms")
    limited_share = of("limited_snapshot", "held_share")
    limited_rate = within("limited_snapshot", "last_per_s", "free_per_s")
    limited_claim = within("limited_snapshot", "last_claim_ms", "free_claim_ms")
    tables = within("churn", "last_tables_mb", "middle_tables_mb")
    indexes = within("churn", "last_indexes_mb", "middle_indexes_mb")
    backlog = ratio(of("large_backlog", "jobs_per_s"), of("small_backlog", "jobs_per_s"))
    keeping_up = within("streams_500", "last_lag_ms", "first_lag_ms")
    beside_idle = within("idle_readers", "beside_lag_mean_ms", "alone_lag_mean_ms")
    blocks = within("old_snapshot", "late_blocks", "early_blocks")
    rows = [
        ("200 streams: all CPU / floor", to_peer("streams_200", "cpu_s", "floor"), "at most", 1.5),
        ("500 streams: lag of the last tenth / the first", keeping_up, "at most", NO_MORE),
        ("One stream's lag: beside idle readers / alone", beside_idle, "at most", LEVEL),
        ("Agent steps/s / best peer on PostgreSQL", steps, "at least", 6),
        ("Agent steps/s / dbos", to_peer("agent_steps", "steps_per_s", "dbos"), "at least", 10),
        ("Agent steps/s with spans / best peer on PostgreSQL", traced, "at least", 3),
        ("Step to step / absurd", to_peer("step_to_step", "step_ms", "absurd"), "at most", 0.8),
        ("Drain / pgqueuer", to_peer("throughput", "jobs_per_s", "pgqueuer"), "at least", 1.6),
        ("Insert / pgqueuer", to_peer("throughput", "inserts_per_s", "pgqueuer"), "at least", 1),
        ("Enqueue to start / pgqueuer", to_peer("latency", "start_ms", "pgqueuer"), "at most", 1),
        ("Hop / pgqueuer", to_peer("latency", "hop_ms", "pgqueuer"), "at most", 0.5),
        ("WAL per step / absurd", to_peer("agent_steps", "wal_per_step", "absurd"), "at most", 1.2),
        (
            "Idle node: CPU with 500 queues / with 5",
            within("idle_node", "many", "few"),
            "at most",
            2,
        ),
        ("Old snapshot: jobs run / jobs planned", of("old_snapshot", "held_share"), "at least", 1),
        ("Old snapshot: last rate / free rate", last_rate, "at least", 0.8),
        ("Old snapshot: last claims / free claims", last_claim, "at most", 1.5),
        ("Old snapshot: blocks a job, late / early", blocks, "at most", LEVEL),
        ("Old snapshot, limited queue: jobs run / jobs planned", limited_share, "at least", 1),
        ("Old snapshot, limited queue: last rate / free rate", limited_rate, "at least", 0.8),
        ("Old snapshot, limited queue: last claims / free claims", limited_claim, "at most", 1.5),
        # Sizes would also level off if the queue slowed down.
        ("Churn: rate reached / rate planned", of("churn", "rate_share"), "at least", 0.95),
        ("Churn: tables, last third / middle third", tables, "at most", LEVEL),
        ("Churn: indexes, last third / middle third", indexes, "at most", LEVEL),
        ("Large backlog's rate / small one's", backlog, "at least", 0.8),
        ("Large backlog: peak RSS, MB", of("large_backlog", "peak_rss_mb"), "under", 200),
        ("Fan-in: wide / narrow", within("fan_in", "wide_s", "narrow_s"), "at most", 12),
        ("Slow model: all done, s", of("slow_model", "seconds"), "at most", 5),
        ("Slow model: peak connections", of("slow_model", "connections"), "at most", 12),
    ]
    return [Target(*row) for row in rows]


def other_ratios(medians: Medians) -> dict[str, float]:
    """Those with no target, as far as they were measured."""
    of = medians.of
    restate = of("agent_steps", "steps_per_s", "restate")
    pairs = {
        "Agent steps/s / restate": (of("agent_steps", "steps_per_s"), restate),
        "Agent steps/s with spans / restate": (of("traced_steps", "steps_per_s"), restate),
    }
    for label, workload, figure, peer in (
        ("Step to step / restate", "step_to_step", "step_ms", "restate"),
        ("500 streams: all CPU / floor", "streams_500", "cpu_s", "floor"),
        ("200 short streams: all CPU / dbos", "short_streams", "cpu_s", "dbos"),
        ("200 short streams: lag p95 / dbos", "short_streams", "lag_p95_ms", "dbos"),
    ):
        pairs[label] = (of(workload, figure), of(workload, figure, peer))
    return {label: value for label, pair in pairs.items() if (value := ratio(*pair)) is not None}
