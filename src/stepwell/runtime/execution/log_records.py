"""Log records: the ids of the current job and trace on each, and the record of a failure."""

import asyncio
import logging
from contextvars import ContextVar
from functools import cache
from typing import Any

from opentelemetry import trace

from stepwell.queue.jobs.job_error import MAX_TRACEBACK_LENGTH
from stepwell.queue.lifecycle.claim import Claim
from stepwell.telemetry.loggers import get_logger

logger = get_logger()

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


def log_failure(
    error: BaseException | None, message: str, *args: object, traceback: str = ""
) -> None:
    """Log at ERROR, with `error` as the record's exception.

    `error` is None for an encrypted job, since an exception and its frames hold the arguments.
    `traceback` is the error's stored traceback.
    """
    if not logger.isEnabledFor(logging.ERROR):
        return
    path, line, function, _ = logger.findCaller(stacklevel=2)
    raised = None if error is None else (type(error), error, error.__traceback__)
    record = logger.makeRecord(
        logger.name, logging.ERROR, path, line, message, args, raised, function
    )
    if error is None:
        # An error tracker may send the variables of the current stack, so leave the attempt's.
        asyncio.get_running_loop().call_soon(logger.handle, record)
        return
    if len(traceback) > MAX_TRACEBACK_LENGTH or "\\ud" in traceback:
        # Formatters then write the stored text. A message of many megabytes would hold up the node,
        # and no file can take a lone surrogate.
        record.exc_text = traceback
    logger.handle(record)
