"""Running one tool call or one step of an agent, with no turn before or after it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar
from uuid import UUID

from stepwell.agents import Agent, Fail, Finish, Message, Reply, Step, ToolCall, ids
from stepwell.agents.events.reader import EventReader
from stepwell.agents.steps.alone import Performed
from stepwell.agents.steps.hidden_tools import hidden_in_test
from stepwell.errors import InvalidInput
from stepwell.queue import checks, json_text
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.values import notes
from stepwell.runtime.app import App, core_of
from stepwell.testing import perform
from stepwell.testing.agents.staged_run import StagedRun
from stepwell.testing.job_runner import open_runner

__tracebackhide__ = True

C = TypeVar("C")

_GREETING = (Message.user("Hello"),)


class PerformOptions(TypedDict, Generic[C], total=False):
    """The run in which `perform_tool` or `perform_step` does its work.

    Attributes:
        context: The conversation's context, which an agent with a context type requires.
        messages: The transcript so far; by default the user's message "Hello".
        conversation_id: The id of the new conversation, by which the test can read it afterwards.
        attempt: The number of the attempt; 1 by default.
        emitted: A list, to which the values of `ctx.emit` are added.
    """

    context: C
    messages: Sequence[Message]
    conversation_id: str | UUID
    attempt: int
    emitted: list[Any]


class _Options(NamedTuple):
    context: object
    messages: list[Message]
    conversation_id: object
    attempt: int
    emitted: list[Any] | None


async def perform_tool(
    app: App,
    agent: Agent[Any, Any],
    tool: object,
    arguments: Mapping[str, Any] | None,
    given: PerformOptions[Any],
) -> Any:
    options = _read(app, agent, given)
    name = tool if isinstance(tool, str) else _name_of_tool(agent, tool)
    if not isinstance(arguments, Mapping | None):
        raise InvalidInput('a tool\'s arguments go in a dict, such as {"order": "7"}')
    sent = json.loads(json_text.encode(dict(arguments or {}), "the arguments"))
    options.messages.append(Reply(tool_calls=[ToolCall(name, sent)]).message)
    run = _run_of(agent, options)
    async with app:
        if not await agent._definition.allows(name, run.context):
            raise hidden_in_test(name)
        snapshot = await agent._definition.fresh_snapshot(
            run.context, run.id, read_messages=lambda: options.messages[:-1]
        )
        if agent._definition.loop is None:  # A loop may offer tools that nobody knows beforehand.
            checks.one_of(f"tool of {agent.name}", name, snapshot.tool_queues)
        job = agent._definition.call_job(options.messages[-1], 0, snapshot)
        return await _perform(app, run, job, options, call=0)


async def perform_step(
    app: App,
    agent: Agent[Any, Any],
    step: object,
    ending: Finish | Fail | None,
    given: PerformOptions[Any],
) -> Any:
    options, definition = _read(app, agent, given), agent._definition
    run = _run_of(agent, options)
    if isinstance(step, str):
        step = _step_named(agent, step)
    if step is agent.turn:
        raise InvalidInput(
            f"{agent.name}.turn is not one of the steps that @{agent.name}.step has defined: to "
            "test a turn, start a run and drain"
        )
    if step is not None and step is agent._workers.end_function:
        return await _perform_end_step(app, agent, run, _ending(agent, ending, options), options)
    job = step.new() if isinstance(step, Step) else step
    if not (isinstance(job, NewJob) and job.worker.startswith(f"{agent.name}.step.")):
        what = job.worker if isinstance(job, NewJob) else _described(job)
        raise InvalidInput(f"{what} is not one of the steps that @{agent.name}.step has defined")
    if ending is not None:
        raise InvalidInput('ending= is only for the step with on="end"')
    is_first = definition.message_step is not None and job.worker == definition.message_step.worker
    if is_first and run.turns:
        raise InvalidInput('the step with on="message" comes before any reply to the last message')
    steps = 0 if is_first or run.turns else 1  # Only the message step follows nothing at all.
    arguments = notes.parsed(job.spec["args"])
    return await _perform(app, run, job, options, steps=steps, input=arguments)


async def _perform(app: App, run: StagedRun, job: NewJob, options: _Options, **args: object) -> Any:
    perform.check(app, job, options.attempt)
    async with open_runner(app, [job.queue]) as runner:
        job_id = await run.stand_at(job, **args)
        try:
            [attempted] = await perform.run_enqueued(runner, [job_id], options.attempt)
            if options.emitted is not None:
                reader = EventReader(core_of(app).database, ids.conversation_of(run.id), None)
                events = (await reader.so_far()).events
                options.emitted.extend(event.data for event in events if event.type == "data")
        finally:
            await run.stop()
    if attempted.error is not None:
        raise attempted.error
    if not isinstance(performed := attempted.value, Performed):
        return performed
    if performed.problem is not None:
        raise InvalidInput(f"the tool's result cannot be stored as JSON: {performed.problem}")
    return performed.value


async def _perform_end_step(
    app: App, agent: Agent[Any, Any], run: StagedRun, ending: dict[str, str], options: _Options
) -> Any:
    job = core_of(app).registry[agent._definition.end_worker].new(run=run.id)
    perform.check(app, job, options.attempt)
    async with app:
        await run.stand_at(agent._definition.jobs.turn)
        await run.end(**ending)
        return await perform.perform(app, job, options.attempt)


def _ending(agent: Agent[Any, Any], given: object, options: _Options) -> dict[str, str]:
    if isinstance(given, Fail):
        return {"state": "failed", "reason": "step", "detail": str(given.reason)}
    if not isinstance(given, Finish | None):
        raise InvalidInput(f"ending is a Finish or a Fail, not {type(given).__name__}")
    typed, last = agent._config.output, options.messages[-1]
    if given is not None and not given.accepts_answer:
        output = given.output if typed is None else typed.from_value(given.output)
    elif last.role == "assistant":
        output = last.text if typed is None else typed.from_answer(last.text)
    else:
        raise InvalidInput(
            "say how the run ended: give ending=Finish(output) or ending=Fail(reason), or end "
            "messages with the model's answer"
        )
    return {"state": "completed", "output": json_text.encode(output, "the run's output")}


def _read(app: App, agent: object, given: PerformOptions[Any]) -> _Options:
    if not isinstance(agent, Agent) or agent.app is not app:
        raise InvalidInput(f"the first argument is an Agent of the app under test, not {agent!r}")
    if unknown := given.keys() - PerformOptions.__optional_keys__:
        raise InvalidInput(
            f"there is no option {min(unknown)}=: a tool's arguments go in a dict, and a step's "
            "in step.new(...)"
        )
    if not isinstance(given.get("emitted", []), list):
        raise InvalidInput("emitted is a list, to which the values of ctx.emit are added")
    return _Options(
        given.get("context"),
        _transcript(given.get("messages", _GREETING)),
        given.get("conversation_id"),
        given.get("attempt", 1),
        given.get("emitted"),
    )


def _transcript(given: object) -> list[Message]:
    messages = list(given) if isinstance(given, Sequence) else []
    if not (messages and all(isinstance(each, Message) for each in messages)):
        raise InvalidInput("messages is a list of messages, such as [Message.user(text)]")
    if messages[0].role != "user":
        raise InvalidInput("messages must begin with a message of the user")
    due = {
        at + n: call.id for at, m in enumerate(messages, 1) for n, call in enumerate(m.tool_calls)
    }
    if due != {at: each.call_id for at, each in enumerate(messages) if each.role == "tool"}:
        raise InvalidInput("in messages, each reply's tool calls must be followed by their results")
    return messages


def _run_of(agent: Agent[Any, Any], options: _Options) -> StagedRun:
    return StagedRun(agent._sender, options.conversation_id, options.context, options.messages)


def _step_named(agent: Agent[Any, Any], name: str) -> object:
    steps: dict[str, object] = dict(agent._workers.steps)
    if (end := agent._workers.end_function) is not None:
        steps.setdefault(getattr(end, "__name__", "end"), end)
    if name == "turn" and name not in steps:
        return agent.turn
    if not steps:
        raise InvalidInput(f"@{agent.name}.step has defined no steps")
    return steps[checks.one_of(f"step of {agent.name}", name, steps)]


def _described(given: object) -> str:
    return getattr(given, "__name__", f"a value of the type {type(given).__name__}")


def _name_of_tool(agent: Agent[Any, Any], function: object) -> str:
    names = [tool.name for tool in agent._workers.tools if tool.function == function]
    if not names:
        raise InvalidInput(f"{_described(function)} is not a tool of {agent.name}")
    if len(names) > 1:
        raise InvalidInput(f"that function is the tools {' and '.join(names)}: give one's name")
    return names[0]
