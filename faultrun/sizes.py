"""How much work a run does, and under how many faults."""

from collections.abc import Mapping
from dataclasses import dataclass

NODES = 3
LEASE = 2.0
RECOVER_WITHIN = 20
"""Seconds from the end of a wave with a spell until every node has taken a new job."""


@dataclass(frozen=True)
class Size:
    jobs: int
    runs: int
    plans: int
    """The runs of the planner, each of which has several child runs."""
    faults: Mapping[str, int]
    waves: int
    rescue_within: float
    """Seconds from a node's death until its jobs are back in line."""
    time_limit: float
    patience: float = 90
    """Seconds without progress after which work counts as stuck. A turn's backoff is up to 60."""


FULL = Size(
    jobs=100_000,
    runs=5_000,
    plans=320,
    faults={
        "promotion": 3,
        "crash": 6,
        "blocked_server": 3,
        "read_only_spell": 4,
        "rolling_restart": 3,
        "kill": 16,
        "freeze": 16,
        "silence": 8,
        "black_hole": 5,
        "dropped_connections": 14,
        "lost_replies": 14,
        "provider_errors": 10,
        "cut_streams": 10,
        "long_transaction": 5,
    },
    waves=28,
    rescue_within=LEASE + 5,  # The margin that 20 s leaves over the default lease of 15.
    time_limit=1100,
)

# These two share a machine with other tests, so they get the promise's own 20 s.
SHORT = Size(
    3_000, 150, 16, dict.fromkeys(FULL.faults, 1), waves=4, rescue_within=20, time_limit=360
)
TINY = Size(1_000, 20, 8, {"freeze": 1}, waves=1, rescue_within=20, time_limit=200, patience=10)

SIZES = {"full": FULL, "short": SHORT, "tiny": TINY}
