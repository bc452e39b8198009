"""One row of a run's steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from stepwell.agents.runs.store import RunStatus
from stepwell.queue.jobs.job_error import JobError

Row = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class StepInfo:
    """One model turn, tool call, other step, further model call or child of a run.

    The kind "model" is a call through `ctx.complete`, or a request of a turn or summary that is
    charged but has left no message. It has the name of the step or tool that made it, and the time
    of the call alone. A "child" is a sub-agent's run or one of a fan-out, and has its agent's name.
    A "remainder" is what an earlier release charged with no record of the call. The time of any
    other kind runs from what came before to its commit, with waits and retries.
    """

    kind: Literal["turn", "tool", "step", "model", "child", "remainder"]
    name: str
    started_at: datetime
    finished_at: datetime | None
    is_error: bool = False
    tokens: tuple[int, int] | None = None
    """The input and output tokens, for a child or a model call that reported them."""
    dollars: Decimal | None = None
    """What it cost, if the run is counted and the model has a price. These add up to the run's."""
    error: JobError | None = None
    """The exception behind a tool's error result, with its causes in the traceback."""
    model: str | None = None
    """For the kind "model": the model that answered, or else the one that was asked."""
    is_estimate: bool = False
    """Whether `dollars` counts a request at a bound, in place of its reported usage."""
    state: RunStatus | Literal["lost", "unused", "deleted"] | None = None
    """A child's state, or "deleted". A model call may be "running", have "failed", have been
    "lost" with its node, or be "unused": it was answered, but its reply was not kept."""
    position: int | None = None
    """Where in the transcript its message or its call's result is, or would have been."""
    child: str | None = None
    """The id of a child's run."""


def dollars_in(row: Row) -> Decimal | None:
    return None if row.get("dollars") is None else Decimal(row["dollars"])


def tokens_in(usage: list[int]) -> tuple[int, int]:
    """`usage` is in the layout of the column `runs.usage`."""
    asked, answered, _, _, _, unlisted, _ = usage
    return asked, answered + unlisted
