"""How a turn begins: the history that it enters the run with, and the first node that it runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic_ai import ModelRequestNode, UserError, UserPromptNode
from pydantic_ai.exceptions import OutputRetriesExceeded
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    SystemPromptPart,
)
from pydantic_ai.result import FinalResult
from pydantic_graph import End

from stepwell.pydantic_ai.agents.steps.hooks import Next
from stepwell.pydantic_ai.agents.steps.order import Results
from stepwell.pydantic_ai.agents.steps.visit import Visit
from stepwell.pydantic_ai.agents.storage.enqueued import restore_queue


async def earlier_history(visit: Visit) -> list[ModelMessage]:
    """The history from before the run. Pydantic AI adds system prompts only if it is empty."""
    durable, history = visit.durable, visit.history
    if visit.progress.replies:
        return visit.before_this_run()
    earlier, asked_at = history.messages, _asked_at(visit)
    if parts := _unsent(visit, lambda at: at < asked_at):
        earlier.append(ModelRequest(parts, timestamp=history.now))
    if earlier and visit.progress.last_agent != visit.name:
        system = await durable.agent.system_prompt_parts(
            deps=await visit.make_deps(), model=await durable.open_model(), prompt=visit.prompt()
        )
        earlier = _with_system_prompts(earlier, system)
    return earlier


async def first_node(visit: Visit, earlier: list[ModelMessage], results: Results | None) -> Next:
    """`results` are those of the last reply's calls, if it had any."""
    if not visit.progress.replies:
        return await _begin_run(visit, earlier)
    visit.restore(visit.history.messages, visit.progress.usage(len(visit.ctx.transcript)))
    effects = () if results is None else results.effects.values()
    restore_queue(visit.run, visit.progress.state.enqueued, (each.enqueued for each in effects))
    if results is None:
        return ModelRequestNode(ModelRequest(_unsent(visit, lambda at: True)))
    _count(visit, results)
    if (failure := results.failure(is_whole=True)) is not None:
        raise OutputRetriesExceeded(*failure.unless_output)
    request = ModelRequest(results.parts())
    if results.final is None:
        return ModelRequestNode(request)
    if visit.run.pending_messages:
        raise UserError(
            "a durable agent cannot keep a message that a tool gave to ctx.enqueue() once another "
            "call had an output, or alongside it: return it as the content of a ToolReturn"
        )
    return await _end_with(visit, results, results.final, request)


async def _begin_run(visit: Visit, earlier: list[ModelMessage]) -> Next:
    asked_at, prompt_node = _asked_at(visit), visit.run.next_node
    if asked_at < len(visit.ctx.transcript):
        assert isinstance(prompt_node, UserPromptNode)
        node = await visit.run.next(prompt_node)
        assert isinstance(node, ModelRequestNode)
        node.request.parts = [*node.request.parts, *_unsent(visit, lambda at: at > asked_at)]
        return node
    # The run resumes another or was handed over, and so brings no message of the user's.
    *messages, request = earlier
    assert isinstance(request, ModelRequest)
    visit.run.ctx.state.message_history[:] = messages
    return ModelRequestNode(ModelRequest(request.parts))


def _count(visit: Visit, results: Results) -> None:
    graph = visit.run.ctx
    manager = graph.deps.tool_manager
    for effects in results.effects.values():
        manager.failed_tools.update(effects.failed)
        manager.succeeded_tools.update(effects.succeeded)
        manager.availability_refused.update(effects.excused)
        graph.state.output_retries_used += effects.output_retries


async def _end_with(visit: Visit, results: Results, final: int, request: ModelRequest) -> Next:
    """End the run as the node that ran the calls would have, so that `after_run` is called."""
    ctx = visit.ctx
    call = ctx.transcript[visit.progress.replies[-1]].tool_calls[final]
    output = ctx.output_from_json(results.effects[final].output[0])
    request = replace(request, run_id=ctx.run_id, conversation_id=ctx.conversation_id)
    visit.run.ctx.state.message_history.append(request)

    async def end(*_: object) -> Next:
        return End(FinalResult(output, call.name, call.id))

    return await visit.run_node(ModelRequestNode(request), end)


def _asked_at(visit: Visit) -> int:
    """The position of the user's message if no model has had it, and otherwise of the end."""
    transcript = visit.ctx.transcript
    unsent = (at for at, _ in visit.history.unsent if at <= visit.ctx.start)
    return max((at for at in unsent if transcript[at].role == "user"), default=len(transcript))


def _unsent(visit: Visit, is_wanted: Callable[[int], bool]) -> list[ModelRequestPart]:
    return [visit.history.parts[key] for key in visit.history.unsent if is_wanted(key[0])]


def _with_system_prompts(
    messages: Sequence[ModelMessage], system: Sequence[SystemPromptPart]
) -> list[ModelMessage]:
    """Put these in the place of any other agent's."""
    first, *rest = messages
    if not isinstance(first, ModelRequest):
        return [ModelRequest(list(system)), *messages] if system else list(messages)
    others = [part for part in first.parts if not isinstance(part, SystemPromptPart)]
    return [replace(first, parts=[*system, *others]), *rest]
