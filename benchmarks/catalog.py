"""Every workload: who runs it, how large it is, and which of its figures are shown."""

from dataclasses import dataclass, field

STEPWELL = ("stepwell",)
QUEUES = ("stepwell", "pgqueuer", "oban", "absurd", "dbos")
# These keep their state in PostgreSQL, which Restate does not.
RUNTIMES = ("stepwell", "oban", "absurd", "absurd-x10", "dbos", "langgraph")
RESTATE = ("restate",)
STREAMERS = ("stepwell", "floor")
SYSTEMS = tuple(dict.fromkeys(QUEUES + RUNTIMES + RESTATE + STREAMERS))


@dataclass(frozen=True)
class Workload:
    name: str
    function: str
    systems: tuple[str, ...]
    labels: dict[str, str]
    sizes: dict[str, int]
    """The options that `--scale` multiplies."""
    fixed: dict[str, float] = field(default_factory=dict)
    sizes_for: dict[str, dict[str, int]] = field(default_factory=dict)
    """Less of the same work, for systems that would take too long."""
    delay: float | None = None
    """Seconds that a proxy adds to each round trip. With None there is no proxy."""
    timeout: float = 180

    def options(self, system: str, scale: float) -> dict[str, float]:
        sizes = self.sizes | self.sizes_for.get(system, {})
        return {name: max(2, round(size * scale)) for name, size in sizes.items()} | self.fixed


CONVERSATIONS = {"sizes": {"conversations": 200}, "fixed": {"turns": 5}}
BACKLOG = {
    "sizes": {"jobs": 20_000},
    "sizes_for": {"absurd": {"jobs": 2000}, "dbos": {"jobs": 2000}},
}


def streaming(
    name: str, title: str, systems: tuple[str, ...], streams: int, chunks: int
) -> Workload:
    labels = {
        "node_cpu_s": "node, CPU s",
        "postgres_cpu_s": "PostgreSQL, CPU s",
        "readers_cpu_s": "readers, CPU s",
        "cpu_s": "all, CPU s",
        "cpu_us_per_chunk": "all, CPU µs a chunk",
        "lag_p50_ms": "lag p50, ms",
        "lag_p95_ms": "lag p95, ms",
        "first_lag_ms": "mean lag of the first tenth, ms",
        "last_lag_ms": "mean lag of the last tenth, ms",
    }
    return Workload(
        name,
        "streaming:together",
        systems,
        {figure: f"{title}: {label}" for figure, label in labels.items()},
        sizes={"chunks": chunks},
        fixed={"streams": streams},
    )


DEFAULT = (
    streaming("streams_200", "200 streams", STREAMERS, streams=200, chunks=200),
    streaming("streams_500", "500 streams", STREAMERS, streams=500, chunks=200),
    # dbos would need minutes for either of those, and CPU seconds compare only for the same work.
    streaming("short_streams", "200 short streams", (*STREAMERS, "dbos"), streams=200, chunks=40),
    Workload(
        "agent_steps",
        "agent_steps:together",
        RUNTIMES + RESTATE,
        {"steps_per_s": "Agent steps/s", "wal_per_step": "WAL per step, bytes"},
        **CONVERSATIONS,
    ),
    Workload(
        "traced_steps",
        "traced_steps:together",
        STEPWELL,
        {"steps_per_s": "Agent steps/s with SDK spans"},
        **CONVERSATIONS,
    ),
    Workload(
        "step_to_step",
        "agent_steps:alone",
        ("stepwell", "oban", "absurd", "dbos", "langgraph", *RESTATE),
        {"step_ms": "Step to step, ms"},
        sizes={"conversations": 3},
        fixed={"turns": 50},
    ),
    Workload(
        "throughput",
        "throughput:insert_and_drain",
        QUEUES,
        {"inserts_per_s": "Bulk insert, jobs/s", "jobs_per_s": "No-op drain, jobs/s"},
        **BACKLOG,
    ),
    Workload(
        "latency",
        "latency:start_and_hop",
        QUEUES,
        {"start_ms": "Enqueue to start, ms", "hop_ms": "Hop in a chain, ms"},
        sizes={"samples": 50, "hops": 200},
        sizes_for={"dbos": {"hops": 50}},
    ),
)

LONG = (
    Workload(
        "idle_readers",
        "streaming:beside_idle_readers",
        STEPWELL,
        {
            "alone_lag_mean_ms": "One stream alone: mean lag, ms",
            "beside_lag_mean_ms": "One stream beside idle readers: mean lag, ms",
            "alone_lag_p95_ms": "One stream alone: lag p95, ms",
            "beside_lag_p95_ms": "One stream beside idle readers: lag p95, ms",
            "alone_cpu_s": "One stream alone: all, CPU s",
            "beside_cpu_s": "One stream beside idle readers: all, CPU s",
        },
        sizes={"chunks": 200},
        fixed={"idle": 5000},
    ),
    Workload(
        "idle_node",
        "idle_node:few_and_many",
        STEPWELL,
        {
            "few_node": "Idle with 5 queues: node, % of a core",
            "few_postgres": "Idle with 5 queues: PostgreSQL, % of a core",
            "few": "Idle with 5 queues: both, % of a core",
            "many_node": "Idle with 500 queues: node, % of a core",
            "many_postgres": "Idle with 500 queues: PostgreSQL, % of a core",
            "many": "Idle with 500 queues: both, % of a core",
        },
        sizes={"seconds": 60},
        fixed={"few": 5, "many": 500},
    ),
    Workload(
        "old_snapshot",
        "old_snapshot:flow",
        ("stepwell", "pgqueuer", "oban"),
        {
            "held_jobs": "Old snapshot: jobs run under it",
            "free_per_s": "Old snapshot: jobs/s before it",
            "last_per_s": "Old snapshot: jobs/s at the end",
            "free_claim_ms": "Old snapshot: claim before it, ms",
            "last_claim_ms": "Old snapshot: claim at the end, ms",
            "early_blocks": "Old snapshot: blocks a job, early",
            "late_blocks": "Old snapshot: blocks a job, late",
        },
        sizes={"free_jobs": 200_000, "jobs": 2_000_000, "tail": 50_000, "seconds": 600},
        sizes_for={"pgqueuer": {"seconds": 120}, "oban": {"seconds": 120}},
        timeout=1200,
    ),
    Workload(
        "limited_snapshot",
        "old_snapshot:flow",
        STEPWELL,
        {
            "held_jobs": "Limited queue: jobs run under an old snapshot",
            "free_per_s": "Limited queue: jobs/s before it",
            "last_per_s": "Limited queue: jobs/s at the end",
            "free_claim_ms": "Limited queue: claim before it, ms",
            "last_claim_ms": "Limited queue: claim at the end, ms",
            "early_blocks": "Limited queue: blocks a job, early",
            "late_blocks": "Limited queue: blocks a job, late",
        },
        sizes={"free_jobs": 200_000, "jobs": 1_000_000, "tail": 50_000, "seconds": 600},
        fixed={"limited": True},
        timeout=1200,
    ),
    Workload(
        "churn",
        "churn:sizes",
        STEPWELL,
        {
            "jobs_per_s": "Churn: jobs/s",
            "middle_tables_mb": "Churn: tables in the middle third, peak MB",
            "last_tables_mb": "Churn: tables in the last third, peak MB",
            "middle_indexes_mb": "Churn: indexes in the middle third, peak MB",
            "last_indexes_mb": "Churn: indexes in the last third, peak MB",
        },
        sizes={"seconds": 600},
        fixed={"rate": 2000, "keep": 60},
        timeout=900,
    ),
    Workload(
        "small_backlog",
        "throughput:insert_and_drain",
        STEPWELL,
        {"jobs_per_s": "Small backlog: jobs/s", "peak_rss_mb": "Small backlog: peak RSS, MB"},
        sizes={"jobs": 100_000},
    ),
    Workload(
        "large_backlog",
        "throughput:insert_and_drain",
        STEPWELL,
        {"jobs_per_s": "Large backlog: jobs/s", "peak_rss_mb": "Large backlog: peak RSS, MB"},
        sizes={"jobs": 1_000_000},
        timeout=900,
    ),
    Workload(
        "fan_in",
        "fan_in:narrow_and_wide",
        STEPWELL,
        {"narrow_s": "Fan-in: narrow, s", "wide_s": "Fan-in: ten times as wide, s"},
        sizes={"narrow": 1000, "wide": 10_000},
    ),
    Workload(
        "slow_model",
        "slow_model:at_once",
        STEPWELL,
        {"seconds": "Slow model: all done, s", "connections": "Slow model: peak connections"},
        sizes={"runs": 1000},
        fixed={"pause": 2},
    ),
    Workload(
        "job_trips",
        "throughput:insert_and_drain",
        QUEUES,
        {"trips_per_job": "Round trips per job, in a drain"},
        delay=0,
        **BACKLOG,
    ),
    Workload(
        "step_trips",
        "agent_steps:together",
        RUNTIMES,
        {"trips_per_step": "Round trips per step, under load"},
        delay=0,
        **CONVERSATIONS,
    ),
    Workload(
        "distant_steps",
        "agent_steps:together",
        RUNTIMES,
        {"steps_per_s": "Agent steps/s with 1 ms added"},
        delay=0.001,
        **CONVERSATIONS,
    ),
)

WORKLOADS = DEFAULT + LONG
CHOICES = {"default": DEFAULT, "long": LONG} | {each.name: (each,) for each in WORKLOADS}
