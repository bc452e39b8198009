"""A run's own spans.

An open span is lost if its node dies. So the run's span is ended at once and stored, every step's
span is its child, and a last child span carries the run's duration and totals.
"""

from opentelemetry.context import Context
from opentelemetry.trace import StatusCode

from stepwell.agents.runs import store
from stepwell.agents.runs.cache import RunState
from stepwell.runtime.connections.database import Database
from stepwell.telemetry import genai, names, propagation, providers


async def begin(database: Database, agent: str, run: RunState, caller: str | None) -> None:
    """Give the run a span, unless another node has already done so."""
    if (tracer := providers.tracer()) is None:
        return
    # A top-level run gets its own trace, since the caller may start many runs or export no spans. A
    # sub-agent's run stays under the tool call that began it.
    span = tracer.start_span(
        f"invoke_agent {agent}",
        propagation.to_context(caller) if run.is_child else Context(),
        attributes={names.GEN_AI_OPERATION: "invoke_agent", **_identity(agent, run)},
        links=() if run.is_child else propagation.links_to(caller),
    )
    if (text := propagation.to_text(span)) is not None:
        kept = await database.load_batched(store.keep_first_traces, (run.id, text))
        run.trace = kept or await database.run(store.keep_first_trace(run.id, text))
        if run.trace == text:
            span.end()


def close(agent: str, run: RunState, summary: store.RunSummary) -> None:
    seconds = summary.seconds or 0
    genai.record_run_duration(agent, seconds, summary.reason)
    if run.trace is None or (tracer := providers.tracer()) is None:
        return
    # The totals have their own attribute names, or a back end would add them to the model calls'.
    span = tracer.start_span(
        f"close_run {agent}",
        propagation.to_context(run.trace),
        attributes={
            **_identity(agent, run),
            names.RUN_STATE: summary.state,
            names.RUN_DURATION: seconds,
            names.RUN_TURNS: summary.turns,
            names.RUN_INPUT_TOKENS: summary.usage.input_tokens,
            names.RUN_OUTPUT_TOKENS: summary.usage.output_tokens + summary.usage.unlisted_tokens,
        },
    )
    if summary.reason is not None:
        span.set_attribute(names.ERROR_TYPE, summary.reason)
        span.set_status(StatusCode.ERROR)
    span.end()


def _identity(agent: str, run: RunState) -> dict[str, str]:
    return {
        names.AGENT_NAME: agent,
        names.CONVERSATION_ID: run.conversation_id,
        names.RUN_ID: run.id,
    }
