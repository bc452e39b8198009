"""The `RunContext` of a call's step, which in a plain run the step's request has made."""

from typing import Any

from pydantic_ai import AgentRun, RunContext
from pydantic_ai.models import ModelSelectionContext


async def select_model(run: AgentRun[Any, Any]) -> None:
    """If the agent selects a model for each step, have `ctx.model` be that of this one."""
    state, deps = run.ctx.state, run.ctx.deps
    if deps.model_selector is None or deps.model_selected_for_step == state.run_step:
        return
    assert deps.agent is not None
    selection = ModelSelectionContext(
        agent=deps.agent,
        deps=deps.user_deps,
        model=deps.model,
        run_step=state.run_step,
        prompt=deps.prompt,
        messages=list(state.message_history),
        usage=state.usage,
        retry=state.output_retries_used,
        max_retries=deps.max_output_retries,
        usage_limits=deps.usage_limits,
        run_id=state.run_id,
        conversation_id=state.conversation_id,
    )
    deps.model, deps.model_id = await deps.evaluate_model_selector(deps.model_selector, selection)
    await deps.enter_model(deps.model)


def watch_contexts(run: AgentRun[Any, Any]) -> list[RunContext[Any]]:
    """A list that gets each context that the run makes from now on, but for `validation_context`.

    The context that a hook is given belongs to its capability, and a tool's must belong to none.
    Only the function that gives the validation context is shown one such before the tools are.
    """
    contexts: list[RunContext[Any]] = []
    given = run.ctx.deps.validation_context

    def validation_context(ctx: RunContext[Any]) -> object:
        contexts.append(ctx)
        return given(ctx) if callable(given) else given

    run.ctx.deps.validation_context = validation_context
    return contexts
