"""Putting the ids of the current job and trace on every log record."""

import logging
from contextvars import ContextVar
from functools import cache
from typing import Any

from opentelemetry import trace

from stepwell.queue.lifecycle.claim import Claim

current_claim: ContextVar[Claim | None] = ContextVar("stepwell.claim", default=None)


@cache
def install() -> None:
    """Wrap the log record factory, once. An attribute is None if there is no job or span."""
    make = logging.getLogRecordFactory()

    def with_ids(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        claim, span = current_claim.get(), trace.get_current_span().get_span_context()
        # The names are prefixed, because logging refuses an `extra` key that the record already
        # has.
        vars(record).update(
            stepwell_job_id=claim and claim.id,
            stepwell_worker=claim and claim.worker,
            stepwell_queue=claim and claim.queue,
            stepwell_attempt=claim and claim.attempt,
            stepwell_trace_id=trace.format_trace_id(span.trace_id) if span.is_valid else None,
            stepwell_span_id=trace.format_span_id(span.span_id) if span.is_valid else None,
        )
        return record

    logging.setLogRecordFactory(with_ids)
