"""The workers that carry an agent's runs, and the jobs that are made for them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from stepwell.agents.approvals.policy import Gate
from stepwell.agents.budgets.held_back import Timetable
from stepwell.agents.composition.hand_off import as_taken_over
from stepwell.agents.context_window.compaction import compact
from stepwell.agents.definition.config import Profile
from stepwell.agents.deploys import wait_for_deploy
from stepwell.agents.models import Message, ToolSpec
from stepwell.agents.runs.cache import RunCache, RunState
from stepwell.agents.runs.prompt_snapshot import Setup, describe_tools, setup_of
from stepwell.agents.steps.load_step import Body, run_span, with_prologue
from stepwell.agents.steps.on_step_failure import follow_up_of
from stepwell.agents.steps.retries import STEP_ATTEMPTS, TURN_ATTEMPTS, backoff
from stepwell.agents.steps.tool import Tool, answer_unknown
from stepwell.agents.steps.toolset import Toolset, ToolsetTool
from stepwell.agents.steps.turn import take_turn
from stepwell.agents.steps.user_step import Step, Turn, begin_run
from stepwell.errors import ConfigError
from stepwell.queue import checks, json_text
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.app import App
from stepwell.runtime.worker import Worker


class Crew:
    def __init__(self, app: App, profile: Profile, job_options: Mapping[str, Any]) -> None:
        self.app = app
        self.name = profile.name
        self.profile = profile
        self.runs = RunCache(app.database)
        self.timetable = Timetable()
        self.message_step: Step[[]] | None = None
        self.answer_step: Step[[]] | None = None
        self.successors: dict[str, Crew] = {}
        """The agents that it may hand a conversation to, by the name of the tool that does so."""
        self.takes_over = False
        self._job_options = job_options
        self._roles: set[str] = set()
        self._tools: dict[str, tuple[Tool, NewJob]] = {}
        self._toolsets: list[tuple[Toolset, NewJob]] = []
        self._description: str | None = None

        self._follow_up = app.worker(name=f"{self.name}.ended", **job_options)(follow_up_of(self))
        self._follow_up.trace_parent = lambda by, given: run_span(self, by, given["ended"].args)
        self._root = self._enlist("start", begin_run, max_attempts=TURN_ATTEMPTS)
        self._turn = self._enlist("turn", take_turn, max_attempts=TURN_ATTEMPTS)
        self.compact = self._enlist("compact", compact, max_attempts=TURN_ATTEMPTS)
        self._no_tool = self._enlist("unknown_tool", answer_unknown).new_encoded("{}")
        self._enlist("tool.*", wait_for_deploy)
        self._missing = self._enlist("step.*", wait_for_deploy).new_encoded("{}")
        app.workers.checks.append(self._described_tools)
        self.turn = Turn(self._turn)

    def add_tool(self, tool: Tool, options: Mapping[str, Any]) -> None:
        worker = self._enlist(f"tool.{tool.name}", tool.answer, **options)
        self._tools[tool.name] = tool, worker.new_encoded("{}")
        self._description = None

    def add_toolset(self, toolset: Toolset, gate: Gate, options: Mapping[str, Any]) -> None:
        role = f"tool.{toolset.prefix}*"
        worker = self._enlist(role, ToolsetTool(toolset, gate).answer, **options)
        self._toolsets.append((toolset, worker.new_encoded("{}")))
        self.app.closers.append(toolset.close)

    def add_step(
        self, step: Step[...], name: str, on: str | None, options: Mapping[str, Any]
    ) -> None:
        if on is not None:
            if (self.message_step if on == "message" else self.answer_step) is not None:
                raise ConfigError(f'{self.name} already has a step with on="{on}"')
            step.arguments.encode((), {})
        self.app.workers.checks.append(step.arguments.check)
        step.worker = self._enlist(f"step.{name}", step.take, **options)
        if on == "message":
            self.message_step, self._root.backoff = step, step.worker.backoff
        elif on == "answer":
            self.answer_step, self._description = step, None

    def root_job(self, run_id: str) -> NewJob:
        """It has one name whichever step it runs, so that a deploy may add or remove that step."""
        if self.message_step is None:
            job = self._turn.new_encoded(json_text.dumps({"run": run_id}))
        else:
            guard = self.message_step.worker
            given = {"step": guard.name, "queue": guard.queue}
            job = guard.new_encoded(json_text.dumps({"run": run_id, "input": given}))
        return NewJob({**job.spec, "worker": self._root.name})

    async def todays_setup(self, state: RunState) -> Setup:
        instructions = self.profile.instructions_for(state.context)
        listed = [
            (spec, job.queue)
            for toolset, job in self._toolsets
            for spec in await toolset.specs()
            if spec.name not in self._tools
        ]
        return setup_of(instructions, self._describe(listed) if listed else self._described_tools())

    def job_for(self, tool_name: str, setup: Setup) -> NewJob:
        if tool_name not in setup.tool_queues:
            return self._no_tool
        if known := self._tools.get(tool_name):
            return known[1]
        worker = f"{self.name}.tool.{tool_name}"
        for toolset, job in self._toolsets:
            if tool_name.startswith(toolset.prefix):
                return NewJob({**job.spec, "worker": worker})
        return self.elsewhere(worker, setup.tool_queues[tool_name])

    def answer_check(self, setup: Setup) -> NewJob | None:
        """A node that lacks the check which the run began with must not skip it."""
        if self.answer_step is not None:
            return self.answer_step.new()
        return None if setup.answer_step is None else self.elsewhere(*setup.answer_step)

    def elsewhere(self, worker: str, queue: str) -> NewJob:
        """A job for a tool or step that this node lacks."""
        return NewJob({**self._missing.spec, "worker": worker, "queue": queue})

    def for_model(self, messages: Sequence[Message]) -> Sequence[Message]:
        return as_taken_over(messages) if self.takes_over else messages

    def is_turn(self, worker: str) -> bool:
        return worker == self._turn.name or (worker == self._root.name and not self.message_step)

    def is_step(self, job: NewJob) -> bool:
        """Whether a step may hand the run to this job. A duplicate would never run."""
        ours = job.worker == self._turn.name or job.worker.startswith(f"{self.name}.step.")
        followed = job.spec.get("follow_up", {}).get("worker") == self._follow_up.name
        return ours and followed and "unique" not in job.spec

    def _enlist(self, role: str, body: Body, **options: Any) -> Worker[..., Any]:
        for option in ("unique", "follow_up", "encrypted"):
            if option in options:
                raise ConfigError(f"{self.name}.{role}: a run's jobs cannot take {option}=")

        kind, _, name = role.rpartition(".")
        if role in self._roles and not role.endswith("*"):
            raise ConfigError(f'{self.name} already has a {kind} named "{name}": set name=')
        former = checks.names("aliases", options.get("aliases", ()))
        options["aliases"] = [f"{self.name}.{kind}.{alias}" for alias in former]
        defaults = {"max_attempts": STEP_ATTEMPTS, "backoff": backoff, **self._job_options}
        given = {**defaults, **options, "name": f"{self.name}.{role}", "follow_up": self._follow_up}
        worker = self.app.worker(**given)(with_prologue(self, body))
        self._roles.add(role)
        worker.trace_parent = partial(run_span, self)
        return worker

    def _described_tools(self) -> str:
        if self._description is None:
            self._description = self._describe([])
        return self._description

    def _describe(self, listed: list[tuple[ToolSpec, str]]) -> str:
        check = self.answer_step
        return describe_tools(
            [(tool.spec, job.queue) for tool, job in self._tools.values()] + listed,
            None if check is None else (check.worker.name, check.worker.queue),
        )
