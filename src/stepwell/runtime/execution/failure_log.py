"""Logging a job's failure as the application's error tracker expects any exception."""

import logging

from stepwell.queue.jobs.job_error import MAX_TRACEBACK_LENGTH
from stepwell.telemetry.loggers import get_logger

logger = get_logger()


def log_failure(error: BaseException | None, traceback: str, message: str, *args: object) -> None:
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
    if raised and len(traceback) > MAX_TRACEBACK_LENGTH:
        # Formatters then write the cut text. A message of many megabytes would hold up the node.
        record.exc_text = traceback
    logger.handle(record)
