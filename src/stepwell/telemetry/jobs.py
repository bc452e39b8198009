"""Spans and metrics for the life of a job: its enqueue, and each attempt."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind, StatusCode

from stepwell.telemetry import attempt_context, names, propagation, providers, waits
from stepwell.telemetry.attempt_context import Notes
from stepwell.telemetry.job_instruments import Instruments, instruments_of

logger = logging.getLogger("stepwell")


def _instruments() -> Instruments | None:
    meter = providers.meter()
    return None if meter is None else instruments_of(meter)


def _labels(operation: str, queue: str | None) -> dict[str, Any]:
    labels = {
        names.MESSAGING_SYSTEM: names.SYSTEM,
        names.OPERATION_NAME: operation,
        names.OPERATION_TYPE: operation,
    }
    return labels if queue is None else {**labels, names.DESTINATION: queue}


@lru_cache(maxsize=1024)
def _process_labels(queue: str, worker: str) -> Mapping[str, Any]:
    return {**_labels("process", queue), names.WORKER: worker}


class Send:
    """An enqueue in progress. `trace` is the span's context, which is stored with the jobs."""

    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self.trace = propagation.to_text(span) if span is not trace.INVALID_SPAN else None

    def inserted(self, job_ids: list[int]) -> None:
        if len(job_ids) == 1:
            self._span.set_attribute(names.MESSAGE_ID, str(job_ids[0]))


@contextmanager
def sending(
    counts: Mapping[str, int], worker: str | None, partition: str | None = None
) -> Iterator[Send]:
    """Observes an enqueue. `counts` holds the number of jobs for each queue."""
    queue = next(iter(counts)) if len(counts) == 1 else None
    span: trace.Span = trace.INVALID_SPAN
    tracer, meter, _ = providers.current()
    if tracer:
        attributes = _labels("send", queue)
        attributes.update({names.WORKER: worker} if worker else {})
        attributes.update({names.PARTITION: partition} if partition else {})
        if (total := sum(counts.values())) != 1:
            attributes[names.BATCH_SIZE] = total
        name = "send" if queue is None else f"send {queue}"
        span = tracer.start_span(name, kind=SpanKind.PRODUCER, attributes=attributes)
    began = time.monotonic()
    failure = {}
    try:
        yield Send(span)
    except Exception as error:
        failure = {names.ERROR_TYPE: type(error).__name__}
        span.set_attributes(failure)
        span.set_status(StatusCode.ERROR)
        raise
    finally:
        span.end()
        if meter:
            instruments = instruments_of(meter)
            instruments.sending.record(time.monotonic() - began, _labels("send", queue) | failure)
            for name, count in counts.items():
                instruments.sent.add(count, _labels("send", name) | failure)


class Claimed(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def queue(self) -> str: ...
    @property
    def worker(self) -> str: ...
    @property
    def attempt(self) -> int: ...
    @property
    def waited(self) -> float: ...
    @property
    def trace(self) -> str | None: ...
    @property
    def continue_trace(self) -> bool: ...
    @property
    def partition(self) -> str | None: ...
    @property
    def created_at(self) -> str | None: ...
    @property
    def started_at(self) -> str | None: ...
    @property
    def wait_began_at(self) -> str | None: ...
    @property
    def wait_reason(self) -> str | None: ...


def job_attributes(job_id: int, queue: str, worker: str, partition: str | None) -> dict[str, Any]:
    attributes = {names.MESSAGE_ID: str(job_id), names.DESTINATION: queue, names.WORKER: worker}
    return {**attributes, names.PARTITION: partition} if partition else attributes


class Placement(NamedTuple):
    """What the span of an attempt is called, and where it goes."""

    name: str
    """The worker's own name. A job's name could be anything that a `*` matches."""
    parent: str | None = None
    on_close: Callable[[str, Notes, int], None] | None = None
    """Called once the outcome is final, with it, the worker's notes and the time of the end."""


class Processing:
    """The span and metrics of one attempt.

    The span times only the worker, but is not closed until the outcome is known to be final.
    """

    def __init__(
        self, job: Claimed, node: str, placement: Placement, began: int | None = None
    ) -> None:
        self.notes: Notes = {}
        self._job = job
        self._parent = placement.parent or (job.trace if job.continue_trace else None)
        self._on_close = placement.on_close
        self._labels = _process_labels(job.queue, job.worker)
        self._waited = max(job.waited, 0.0)
        self._began = self._ended = began or time.time_ns()
        self._ran = False
        tracer, meter, _ = providers.current()
        self._instruments = instruments_of(meter) if meter else None
        self._span: trace.Span = trace.INVALID_SPAN
        self.trace: str | None = None
        if tracer:
            attributes = {
                **self._labels,
                names.MESSAGE_ID: str(job.id),
                names.ATTEMPT: job.attempt,
                names.WAIT: self._waited,
                names.CLIENT_ID: node,
            }
            if job.partition:
                attributes[names.PARTITION] = job.partition
            try:
                self._span = tracer.start_span(
                    f"process {placement.name}",
                    propagation.to_context(self._parent),
                    SpanKind.CONSUMER,
                    attributes,
                    propagation.links_to(job.trace),
                    self._began,
                )
            except Exception:  # `start_span` runs the application's samplers and processors.
                logger.exception("the span of job %d could not be started", job.id)
            self.trace = propagation.to_text(self._span)

    def enter(self) -> None:
        """Make the span current for the rest of the calling task, as the worker starts."""
        self._ran = True
        attempt_context.enter(self._job.partition, self.notes)
        if self._span is not trace.INVALID_SPAN:
            context.attach(trace.set_span_in_context(self._span))
        if instruments := self._instruments:
            instruments.consumed.add(1, self._labels)
            instruments.waiting.record(self._waited, self._labels)

    def leave(self) -> None:
        self._ended = time.time_ns()

    def record_wait(self, clock: waits.DatabaseClock) -> None:
        """Records the job's time in its queue, beside the attempt's span."""
        job = self._job
        entered = job.wait_began_at or job.created_at
        # A job that was born claimed, as most steps are, was never in its queue.
        if self._parent and entered and job.started_at and entered != job.started_at:
            since, until = clock(entered), clock(job.started_at)
            queued = waits.Queued(since, job.wait_reason, until - round(job.waited * 1e9), until)
            self._record_beside(queued.record)

    def lost_with_its_node(self, last_heard: int, rescued: int) -> None:
        """Ends the attempt when its node was last heard from. The job then awaited its rescue."""
        self._ended = max(self._began, last_heard)
        self._record_beside(partial(waits.record, "rescue", self._ended, rescued))

    def _record_beside(self, record: Callable[[context.Context, Mapping[str, Any]], None]) -> None:
        # An attempt that begins a trace leaves no gap in one, and its wait is an attribute.
        if self._parent is not None and self._span.is_recording():
            job = self._job
            try:
                record(
                    propagation.to_context(self._parent),
                    job_attributes(job.id, job.queue, job.worker, job.partition),
                )
            except Exception:
                logger.exception("the wait of job %d could not be recorded", job.id)

    def close(self, outcome: str, error_type: str | None) -> None:
        # Only the error's type is recorded: its message may quote a prompt or a secret.
        failure = {} if error_type is None else {names.ERROR_TYPE: error_type}
        self._span.set_attribute(names.OUTCOME, outcome)
        if failure:
            self._span.set_attributes(failure)
            self._span.set_status(StatusCode.ERROR)
        try:
            self._span.end(self._ended)
            if self._on_close is not None:
                self._on_close(outcome, self.notes, self._ended)
        except Exception:
            logger.exception("the span of a job could not be ended")
        if instruments := self._instruments:
            instruments.outcomes.add(1, {**self._labels, names.OUTCOME: outcome})
            if self._ran:
                instruments.processing.record(
                    (self._ended - self._began) / 1e9, {**self._labels, **failure}
                )


def count_discarded(queue: str, worker: str) -> None:
    if instruments := _instruments():
        instruments.discarded.add(1, {names.DESTINATION: queue, names.WORKER: worker})


def count_stuck(queue: str, change: int) -> None:
    if instruments := _instruments():
        instruments.stuck.add(change, {names.DESTINATION: queue})


def service_did(service: str, began: int, **counts: int) -> None:
    """Records a span for one pass of a service, unless all of its counts are zero.

    `began` is a value of `time.time_ns()`.
    """
    if any(counts.values()) and (tracer := providers.tracer()):
        attributes = {f"{names.SYSTEM}.{service}.{what}": n for what, n in counts.items()}
        tracer.start_span(service, context.Context(), attributes=attributes, start_time=began).end()
