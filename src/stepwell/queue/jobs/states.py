"""The states of a job."""

from typing import Literal, get_args

State = Literal[
    "scheduled",
    "available",
    "executing",
    "retryable",
    "waiting",
    "completed",
    "cancelled",
    "discarded",
]
"""The state of a job. A job that is `completed`, `cancelled` or `discarded` has ended."""

STATES: tuple[State, ...] = get_args(State)
UNSTARTED: tuple[State, ...] = ("scheduled", "available", "retryable", "waiting")
ENDED: tuple[State, ...] = ("completed", "cancelled", "discarded")
