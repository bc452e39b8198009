"""The span of a call that handles many jobs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opentelemetry import context, trace

from stepwell.telemetry import names, providers


@contextmanager
def calling(worker: str, job_spans: Sequence[trace.Span]) -> Iterator[None]:
    """Opens the span of a chunk's call.

    The call belongs to no single job, so its span starts a new trace and links to each job's span.
    """
    if (tracer := providers.tracer()) is None:
        yield
        return
    with tracer.start_as_current_span(
        f"chunk {worker}",
        context.Context(),
        attributes={names.WORKER: worker, names.BATCH_SIZE: len(job_spans)},
        links=[trace.Link(span.get_span_context()) for span in job_spans],
        record_exception=False,  # An exception's message may quote a secret.
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Exception as error:
            span.set_attribute(names.ERROR_TYPE, type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise
