"""The outcomes of the attempts that a test ran."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from stepwell.queue.lifecycle.finish import Verdict

Outcome = Literal["completed", "retryable", "snoozed", "cancelled", "discarded"]
"""How an attempt ended. After "retryable" or "snoozed", the job will run again."""

OUTCOMES: dict[Verdict, Outcome] = {
    "completed": "completed",
    "retry": "retryable",
    "rescued": "retryable",
    "released": "retryable",
    "snoozed": "snoozed",
    "cancelled": "cancelled",
    "lost": "cancelled",  # No rescuer runs here, so only a cancel can take a claim away.
    "discarded": "discarded",
}


@dataclass(frozen=True)
class Attempted:
    """One attempt at the job `id`. `value` is what the worker returned."""

    id: int
    worker: str
    attempt: int
    outcome: Outcome
    value: Any
    error: BaseException | None


@dataclass(frozen=True)
class Drained:
    """How many attempts ended with each outcome.

    `attempts` lists the attempts in order, and is ignored by `==`.
    """

    completed: int = 0
    retryable: int = 0
    snoozed: int = 0
    cancelled: int = 0
    discarded: int = 0
    attempts: Sequence[Attempted] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, attempts: Sequence[Attempted]) -> "Drained":
        """Counts the outcomes of `attempts`."""
        counts: Counter[str] = Counter(attempt.outcome for attempt in attempts)
        return cls(**counts, attempts=attempts)
