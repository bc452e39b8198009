"""Registering an agent's steps and tools as the app's workers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from stepwell.agents.approvals.policy import ApprovalPolicy
from stepwell.agents.budgets.held_back import Timetable
from stepwell.agents.definition.agent_definition import AgentDefinition, BuiltInJobs
from stepwell.agents.definition.config import AgentConfig
from stepwell.agents.definition.model_override import ModelOverride
from stepwell.agents.definition.offers import OfferedTool, OfferedToolset, take_exposure, take_flag
from stepwell.agents.definition.published import published
from stepwell.agents.ledger.backlog import Backlog
from stepwell.agents.runs.attempt_limits import STEP_ATTEMPTS, TURN_ATTEMPTS
from stepwell.agents.runs.cache import RunCache
from stepwell.agents.runs.step_spans import StepSpans
from stepwell.agents.steps.alone import Performed
from stepwell.agents.steps.batches import start_next_calls
from stepwell.agents.steps.compact import compact
from stepwell.agents.steps.end.step import EndStep
from stepwell.agents.steps.load_step import StepBody, run_span, run_step
from stepwell.agents.steps.loop.call import LoopTool
from stepwell.agents.steps.loop.loop import Loop, parts_of
from stepwell.agents.steps.on_step_failure import on_step_failure
from stepwell.agents.steps.place import StepArgs
from stepwell.agents.steps.retries import (
    STEP_TIMEOUT,
    backoff,
    extra_attempts,
    extra_loop_attempts,
    extra_turn_attempts,
)
from stepwell.agents.steps.services import StepServices
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.tool import Tool, answer_unknown
from stepwell.agents.steps.toolset import Toolset
from stepwell.agents.steps.toolset_tool import ToolsetTool
from stepwell.agents.steps.turn import take_turn
from stepwell.agents.steps.user_step import Step, StepFunction, UserStep, begin_run
from stepwell.agents.steps.waiting import wait_for_deploy
from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.jobs.job_error import Ended
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Cancel, Snooze
from stepwell.runtime.app import App, core_of
from stepwell.runtime.job import Job
from stepwell.runtime.worker import Worker


class StepWorkers:
    """Registers each worker as `AGENT.ROLE`, and adds its job to the agent's definition."""

    def __init__(self, app: App, config: AgentConfig, queue: str, loop: Loop | None) -> None:
        self._app = app
        self._core = core = core_of(app)
        self._name = config.name
        self._queue = queue
        backlog = Backlog(core.database)
        core.flushers.append(backlog.flush)
        self.services = StepServices(
            core.database, app.rates, core.middleware, RunCache(core.database), Timetable(), backlog
        )
        self._spans = StepSpans(config.name, core.database, self.services.runs)
        self.tools: list[Tool] = []
        self.steps: dict[str, Step[Any]] = {}
        self.end_function: Callable[..., Any] | None = None
        self._roles: set[str] = set()
        self._message_step: UserStep | None = None
        self._extra_turn_attempts = extra_turn_attempts if loop is None else extra_loop_attempts
        self._follow_up = self._register_follow_up()
        self._start = self._register_turn("start", self._begin_run)
        unknown = answer_unknown if loop is None else LoopTool(loop.call, ApprovalPolicy()).answer
        jobs = BuiltInJobs(
            start=_job_of(self._start),
            turn=_job_of(self._register_turn("turn", take_turn)),
            compact=_job_of(self._register_turn("compact", compact)),
            next_calls=_job_of(self._register("next_calls", start_next_calls)),
            unknown_tool=_job_of(self._register("unknown_tool", unknown)),
            missing_step=_job_of(self._register("step.*", wait_for_deploy)),
        )
        overrides = core.resources.other_overrides[f"{config.name}'s model"] = []
        self.definition = AgentDefinition(config, jobs, ModelOverride(overrides))
        if loop is None:
            self._register("tool.*", wait_for_deploy)
        else:
            self.definition.loop = parts_of(loop, self._register_tool)
        core.registry.checks.append(self.definition.check)
        core.registry.details[self._start.name] = partial(published, self.definition)

    def add_tool(self, tool: Tool, options: Mapping[str, Any], *, delegates: bool) -> None:
        options = _timed(options)
        exposure = take_exposure(options, tool.name)
        sequential = take_flag(options, "sequential", tool.name)
        worker = self._register(f"tool.{tool.name}", tool.answer, **options)
        aliases = tuple(options.get("aliases", ()))
        job = _job_of(worker)
        offered = OfferedTool(
            lambda: tool.spec, tool.arguments_of, job, aliases, exposure, delegates, sequential
        )
        self.definition.add_tool(tool.name, offered)
        self.tools.append(tool)

    def add_toolset(
        self, toolset: Toolset, approval_policy: ApprovalPolicy, options: Mapping[str, Any]
    ) -> None:
        name, toolsets = toolset.name, self.definition.offers.toolsets
        if name in toolsets:
            raise ConfigError(
                f'{self._name} already has a toolset named "{name}": give each its own name, '
                "which for a toolset of Pydantic AI is its id="
            )
        tool = ToolsetTool(toolset, approval_policy)
        options = _timed(options)
        exposure = take_exposure(options, name)
        sequential = take_flag(options, "sequential", name)
        # Both forms of `Offers.worker_of`. As each holds the toolset's name, a call reaches no
        # other toolset, whatever a deploy has added, removed or reordered.
        worker = self._register(f"tool.{name}__*", tool.answer, aliases=[f"{name}.*"], **options)
        job = _job_of(worker)
        toolsets[name] = OfferedToolset(name, toolset.listing, job, exposure, sequential)
        if close := getattr(toolset, "close", None):
            self._core.closers.append(close)

    def add_step(
        self,
        function: StepFunction[Any, ...],
        name: str,
        on: str | None,
        options: Mapping[str, Any],
    ) -> Step[Any]:
        definition, step = self.definition, UserStep(function)
        if on is not None:
            if (definition.message_step if on == "message" else definition.answer_step) is not None:
                raise ConfigError(f'{self._name} already has a step with on="{on}"')
            step.arguments.encode((), {})  # The step gets no arguments, so it must require none.
        self._core.registry.checks.append(step.arguments.check)
        worker = self._register(f"step.{name}", step.take, **_timed(options))
        if on == "message":
            self._message_step, definition.message_step = step, _job_of(worker)
            self._start.backoff, self._start.extra_attempts = worker.backoff, worker.extra_attempts
        elif on == "answer":
            definition.set_answer_step(_job_of(worker))
        self.steps[name] = Step(function, step.arguments, worker)
        return self.steps[name]

    def add_end_step(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        name, step = self.definition.end_worker, EndStep(function, self.definition, self.services)
        if name in self._core.registry:
            raise ConfigError(f'{self._name} already has a step with on="end"')
        if named := options.keys() & {"name", "aliases"}:
            raise ConfigError(f'a step with on="end" takes no {min(named)}=: its worker is {name}')

        async def work(job: Job, run: str) -> Snooze | Cancel | None:
            return await step.take(job, run)

        worker = self._add_worker(name, work, _timed(options))
        worker.trace_parent = partial(run_span, self._name, self.services)
        self.end_function = function

    async def _begin_run(self, step: StepState, given: Mapping[str, Any] | None) -> Snooze | None:
        return await begin_run(step, self._message_step, given)

    def _register_tool(self, name: str, body: StepBody, options: Mapping[str, Any]) -> NewJob:
        return _job_of(self._register(f"tool.{name}", body, **_timed(options)))

    def _register_turn(self, role: str, body: StepBody) -> Worker[..., Any]:
        worker = self._register(role, body, max_attempts=TURN_ATTEMPTS)
        worker.extra_attempts = self._extra_turn_attempts
        return worker

    def _register(self, role: str, body: StepBody, **options: Any) -> Worker[..., Any]:
        kind, _, name = role.rpartition(".")
        if role in self._roles and not role.endswith("*"):
            raise ConfigError(f'{self._name} already has a {kind} named "{name}": set name=')
        former = checks.names("aliases", options.get("aliases", ()))
        options["aliases"] = [f"{self._name}.{kind}.{alias}" for alias in former]

        async def work(
            job: Job,
            run: str,
            at: int | None = None,
            turns: int = 0,
            steps: int = 0,
            call: int | None = None,
            input: dict[str, Any] | None = None,
            alone: bool = False,
            batch: int | None = None,
        ) -> Snooze | Cancel | Performed | None:
            args = StepArgs(run, at, turns, steps, call, alone, batch)
            return await run_step(self.definition, self.services, job, args, body, input)

        worker = self._add_worker(f"{self._name}.{role}", work, options, follow_up=self._follow_up)
        self._roles.add(role)
        worker.trace_parent = partial(run_span, self._name, self.services)
        worker.place_span = self._spans.of_step
        return worker

    def _add_worker(
        self, name: str, work: Callable[..., Any], options: Mapping[str, Any], **fixed: Any
    ) -> Worker[..., Any]:
        for option in ("unique", "follow_up", "encrypted", "partition_by"):
            if option in options:
                raise ConfigError(f"{name}: a run's jobs cannot take {option}=")
        defaults = {"max_attempts": STEP_ATTEMPTS, "backoff": backoff, "queue": self._queue}
        settings = {**defaults, **options, **fixed, "name": name}
        worker: Worker[..., Any] = self._app.worker(**settings)(work)
        if "max_attempts" not in options:
            worker.extra_attempts = extra_attempts
        return worker

    def _register_follow_up(self) -> Worker[..., Any]:
        @self._app.worker(name=f"{self._name}.ended", queue=self._queue)
        async def follow_up(job: Job, ended: Ended) -> Snooze | None:
            return await on_step_failure(self.definition, self.services, job, ended)

        follow_up.trace_parent = lambda caller, given: run_span(
            self._name, self.services, caller, given["ended"].args
        )
        follow_up.place_span = self._spans.of_follow_up
        return follow_up


def _timed(options: Mapping[str, Any]) -> dict[str, Any]:
    """Give users' code a timeout by default, so that a call that hangs cannot hold its run."""
    return {"timeout": STEP_TIMEOUT, **options}


def _job_of(worker: Worker[..., Any]) -> NewJob:
    return worker.new_encoded("{}")
