"""One run, arranged for its part of the transcript and for its card."""

from collections.abc import Mapping, Sequence

from stepwell.agents import Entry, Message, RunInfo, StepInfo
from stepwell.agents.visibility.messages import SENT
from stepwell.web.views.batches import Batch, batched
from stepwell.web.views.waterfall import waterfall

_FATES: dict[str | None, str] = {
    "failed": "failed",
    "lost": "lost in flight",
    "unused": "reply not kept",
    "running": "in flight",
}


class RunView:
    def __init__(
        self,
        run: RunInfo,
        number: int,
        entries: Sequence[Entry],
        activities: Mapping[str, str],
        *,
        unfold: bool,
    ) -> None:
        self.run, self.number = run, number
        self.key = run.id.rpartition(".")[2]
        self.state = activities.get(run.id, run.state)
        items = list(batched(_without_stopped_text(run), activities, unfold=unfold))
        batches = [item for item in items if isinstance(item, Batch)]
        self.waterfall = waterfall(run, items)
        self.steps: list[StepInfo] = [row.step for row in self.waterfall.rows if row.step]
        """Those that are not folded away."""
        self.calls = {batch.position - 1: batch for batch in batches if not batch.is_fan_out}
        """By the position of the reply that made them."""
        self.fan_outs = [batch for batch in batches if batch.is_fan_out]
        folded = {member.position for batch in self.calls.values() for member in batch.folded}
        self.entries = [entry for entry in entries if entry.position not in folded]
        self.turns = {entry.position for entry in entries if _is_of_a_turn(entry.message)}
        """The positions of the replies that a model wrote. A step may write one too."""
        self._last = entries[-1] if entries else None

    def failed_turn(self, length: int | None) -> int | None:
        """Where the reply went, or would have gone. `length` is from `failed_turns`."""
        if length is None or self._last is None:
            return length
        message = self._last.message
        if message.role == "assistant":
            return self._last.position if message.partial else None
        is_refusal = message.role == "note" and "refused_attachments" in (message.marks or ())
        return self._last.position if is_refusal else length

    def fate(self, step: StepInfo) -> str | None:
        """What became of a model call that has left no whole reply."""
        if _was_stopped(self.run, step):
            return "stopped"
        return _FATES.get(step.state) if step.kind == "model" else None


def _was_stopped(run: RunInfo, step: StepInfo) -> bool:
    if run.state != "cancelled" or run.finished_at is None:
        return False
    if step.kind == "turn":
        return step.is_error
    return step.kind == "model" and (step.finished_at or run.finished_at) >= run.finished_at


def _without_stopped_text(run: RunInfo) -> list[StepInfo]:
    """A stop stores the text so far as a turn, which needs no row beside that of its call."""
    calls = {s.position for s in run.steps if s.kind == "model" and _was_stopped(run, s)}
    return [
        step
        for step in run.steps
        if not (step.kind == "turn" and step.is_error and step.position in calls)
        or step.tokens
        or step.dollars
    ]


def _is_of_a_turn(message: Message) -> bool:
    has_marks = any(mark in (message.marks or ()) for mark in (SENT, "tokens"))
    return message.role == "assistant" and bool(has_marks or message.tool_calls or message.partial)
