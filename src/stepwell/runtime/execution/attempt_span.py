"""Asking a worker where the span of an attempt belongs."""

from collections.abc import Mapping
from typing import Any

from stepwell.queue.lifecycle.claim import Claim
from stepwell.runtime.worker import Worker
from stepwell.telemetry.jobs import Placement
from stepwell.telemetry.waits import DatabaseClock


async def placement_of(
    worker: Worker[..., Any], claim: Claim, arguments: Mapping[str, Any], clock: DatabaseClock
) -> Placement:
    choose = worker.trace_parent
    parent = None if choose is None else await choose(claim, arguments)
    placement = Placement(worker.name, parent)
    if worker.place_span is None:
        return placement
    return await worker.place_span(placement, claim, arguments, clock)
