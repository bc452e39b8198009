"""Gives each request that a run was charged for to exactly one of its steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

from stepwell.agents.approvals.approval import moment
from stepwell.agents.conversations.step_info import Row, StepInfo, dollars_in


class Charges:
    """A call makes several requests if it falls back, is paused, or is asked again."""

    def __init__(self, requests: Sequence[Row]) -> None:
        """`requests` are a run's `own`, as the SQL function `charges_record` gives them."""
        self._by_call: dict[tuple[object, ...], list[Row]] = defaultdict(list)
        for request in requests:
            call = request["call"] or {}
            self._by_call[call.get("attempt_id"), call.get("number")].append(request)

    def paid(self, step: StepInfo, call: Sequence[object]) -> StepInfo | None:
        """Takes the call's requests that did not fail, and returns the step with their cost."""
        requests = self._by_call[tuple(call)]
        # If a settlement is late or lost, it is the last request that has brought the answer.
        answered = None if step.state == "failed" or not requests else requests[-1]
        taken = [
            each
            for each in requests
            if not each["call"].get("failed") and (each["settled_at"] or each is answered)
        ]
        requests[:] = [each for each in requests if each not in taken]
        if taken and requests and step.kind == "model":  # The failed ones have the time before.
            step = replace(step, started_at=moment(taken[0]["made_at"]))
        return _costing(step, taken) if taken else None

    def left(self) -> Iterator[StepInfo]:
        """A step for each request that no other has taken."""
        for requests in self._by_call.values():
            yield from map(_step_of, requests)


def _step_of(request: Row) -> StepInfo:
    call, made_at = request["call"] or {}, moment(request["made_at"])
    ended: datetime | None = moment(request["settled_at"])
    step = StepInfo("model", call.get("step", "call"), made_at, ended, model=call.get("model"))
    if call.get("failed"):
        step = replace(step, is_error=True, state="failed")
    elif request["is_under_way"]:
        step = replace(step, state="running")
    elif ended is None:
        step = replace(step, is_error=True, state="lost", finished_at=made_at)
    else:
        step = replace(step, is_error=True, state="unused")
    return _costing(replace(step, position=call.get("position")), [request])


def _costing(step: StepInfo, requests: Sequence[Row]) -> StepInfo:
    known = [r["call"] for r in requests if r["settled_at"] and "is_bound" not in r["call"]]
    tokens = sum(c["input_tokens"] for c in known), sum(c["output_tokens"] for c in known)
    amounts = [amount for each in requests if (amount := dollars_in(each)) is not None]
    dollars = sum(amounts, Decimal()) if len(amounts) == len(requests) else None
    return replace(
        step,
        tokens=tokens if known else None,
        dollars=dollars,
        is_estimate=dollars is not None and len(known) < len(requests),
    )
