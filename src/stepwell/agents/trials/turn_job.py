"""The job that gives one stored turn to a candidate. It runs no tool."""

import time
from dataclasses import asdict, replace
from typing import Any

from stepwell.agents.budgets.direct_calls import DirectCalls
from stepwell.agents.context_window.window import unsigned
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.errors import OverBudget
from stepwell.agents.models import Message, Model, ModelError, Reply, Request
from stepwell.agents.runs.transcript import Transcript
from stepwell.agents.steps.retries import wait_out
from stepwell.agents.steps.services import StepServices
from stepwell.agents.steps.waiting import TRANSIENT_ERRORS, TRY_LATER
from stepwell.agents.trials import comparison, store
from stepwell.agents.trials.calls import TrialCalls
from stepwell.agents.trials.comparison import Compare, Judgement
from stepwell.agents.trials.loop_turn import NotAsked, TrialLoopTurn, TrialStep
from stepwell.agents.trials.problems import problem_of
from stepwell.agents.trials.records import Figures
from stepwell.agents.turn_inputs.reading import TurnInfo, read_with_transcript
from stepwell.errors import ClaimLost
from stepwell.queue import json_text
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.job import Job

_LONGEST_REASON = 1000


async def try_turn(
    agent: AgentDefinition,
    services: StepServices,
    compare: Compare | None,
    job: Job,
    trial_id: str,
    number: int,
) -> Snooze | None:
    """The verdict commits with the job's outcome, so a turn counts once, whatever fails."""
    try:
        task = await services.database.run(store.task(trial_id, number))
        found = task and await read_with_transcript(
            services.database, task.conversation_id, task.position, task.run_id
        )
        if task is None or found is None:
            return None
        result = await _Attempt(agent, services, compare, job, task, *found).result()
    except TRANSIENT_ERRORS:
        return TRY_LATER
    if isinstance(result, Snooze):
        return result
    if reason := result.get("reason"):
        result["reason"] = json_text.clean(reason, _LONGEST_REASON)
    job.attach("record_verdicts", {"trial_id": trial_id, "number": number, **result})
    return None


class _Attempt:
    def __init__(
        self,
        agent: AgentDefinition,
        services: StepServices,
        compare: Compare | None,
        job: Job,
        task: store.Task,
        turn: TurnInfo,
        transcript: Transcript,
    ) -> None:
        self._agent, self._config = agent, agent.config
        self._timetable = services.timetable
        self._compare = compare
        self._job = job
        self._task = task
        self._turn, self._transcript = turn, transcript
        self._calls = TrialCalls(agent.config, services, job, task.budget)
        self._asked: dict[str, Any] | None = job.checkpoint
        """The candidate's reply with its figures, once there is one."""

    async def result(self) -> dict[str, Any] | Snooze:
        """Columns of the turn's row. An error that another attempt may get past is raised."""
        try:
            try:
                with DirectCalls(self._calls.meter):
                    outcome = await self._outcome()
            except ModelError as error:
                return wait_out(error, self._timetable, time.monotonic() + self._config.deadline)
        except (*TRANSIENT_ERRORS, ClaimLost):
            raise
        except OverBudget as error:
            outcome = {"verdict": "skipped", "reason": f"over budget: {error}"}
        except NotAsked as error:
            outcome = {"verdict": "failed", "reason": str(error)}
        except Exception as error:
            if getattr(error, "retryable", True) and not self._job.is_last_attempt:
                raise
            part = "compare: " if self._asked else ""
            outcome = {"verdict": "failed", "reason": f"{part}{type(error).__name__}: {error}"}
        turn, asked = self._turn, self._asked or {}
        before = Figures(turn.dollars, turn.seconds, turn.tokens and sum(turn.tokens))
        copies = json_text.dumps(asked["copies"]) if asked else None
        return {**outcome, "before": _stored(before), "after": asked.get("after"), "copies": copies}

    async def _outcome(self) -> dict[str, Any]:
        self._asked = asked = self._asked or await self._ask()
        if problem := asked["problem"]:
            return {"verdict": "failed", "reason": problem}
        assert self._turn.reply is not None
        stored, reply = self._turn.reply, Message.from_json(asked["copies"]["reply"])
        difference = comparison.difference(stored, reply)
        is_prose = not asked["is_typed"] and bool(stored.text.strip() and reply.text.strip())
        judgement = Judgement(difference is None or (difference == "answer" and is_prose))
        if difference == "answer" and self._compare is not None:
            await self._job.save_checkpoint(asked)  # So that the reply is not paid for again.
            judgement = await self._judge(self._compare, stored.text, reply.text)
        verdict = "same" if judgement.same else "different"
        return {"verdict": verdict, "difference": difference, "reason": judgement.reason}

    async def _ask(self) -> dict[str, Any]:
        task, turn = self._task, self._turn
        snapshot = await self._agent.fresh_snapshot(
            task.context, task.run_id, task.owner, task.partition, lambda: list(turn.messages)
        )
        step = TrialStep(self._agent, task, self._transcript, snapshot, self._job, self._calls)
        if (loop := self._agent.loop) is not None:
            request, reply, figures = await TrialLoopTurn(step).first_reply(loop.turn)
        else:
            request, messages = step.turn_request, turn.messages
            if request != turn.request:
                messages = list(map(unsigned, messages))
            _, reply, figures = await step.ask(messages, request, None)
        copies: dict[str, Any] = {"reply": replace(reply.message, native=None).to_json()}
        if (request.instructions or "") != (turn.request.instructions or ""):
            copies["instructions"] = request.instructions or ""
        return {
            "copies": copies,
            "after": _stored(figures),
            "problem": problem_of(self._agent, request, reply),
            "is_typed": request.output_schema is not None,
        }

    async def _judge(self, compare: Compare, before: str, after: str) -> Judgement:
        if callable(compare) and not hasattr(compare, "complete"):
            return await comparison.by_function(compare, before, after)
        judge: Model = self._config.as_model(compare)

        async def ask(messages: list[Message], request: Request) -> Reply:
            return (await self._calls.ask(judge, messages, request))[0]

        return await comparison.by_model(ask, self._turn.messages, before, after)


def _stored(figures: Figures) -> dict[str, Any]:
    dollars = None if figures.dollars is None else f"{figures.dollars:f}"
    return {**asdict(figures), "dollars": dollars}
