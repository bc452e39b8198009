"""The methods of `Agent` by which it is tried on stored turns."""

import secrets
from contextlib import AbstractAsyncContextManager
from datetime import date
from typing import Any

from stepwell.agents.budgets.budget import Budget, require_budget, write_accounts
from stepwell.agents.client.agent_client import AgentClient, C, R
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.ledger.sums import period
from stepwell.agents.runs.attempt_limits import STEP_ATTEMPTS
from stepwell.agents.steps.retries import STEP_TIMEOUT, backoff
from stepwell.agents.steps.services import StepServices
from stepwell.agents.trials import store
from stepwell.agents.trials.comparison import Compare, require_comparing
from stepwell.agents.trials.trial import OwnNode, Trial
from stepwell.agents.trials.turn_job import try_turn
from stepwell.agents.trials.version import Versions
from stepwell.errors import NotFound
from stepwell.queue import checks
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.app import App, core_of
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.job import Job
from stepwell.runtime.worker import Worker

MOST_TURNS = 10_000
_MOST_AT_ONCE = 100
_LOWEST_PRIORITY = 9
_SECONDS_TO_SAMPLE = 600  # It reads every run, which takes a few seconds for each million.


class Candidate(AgentClient[C, R]):
    def __init__(self, app: App, definition: AgentDefinition, services: StepServices) -> None:
        super().__init__(app, definition)
        self._services = services
        self._versions = Versions(definition)
        self._only_here = secrets.token_hex(8)
        # Its version is known only once it has all its tools.
        core_of(app).registry.checks.append(self._register_trial_worker)

    async def try_on(
        self,
        agent: str | None = None,
        *,
        since: date | None = None,
        until: date | None = None,
        partition: str | None = None,
        limit: int = 100,
        budget: Budget | None = None,
        compare: Compare | None = None,
        concurrency: int = 10,
    ) -> Trial:
        """Give a sample of stored turns to this agent's instructions, model and tool schemas.

        No tool or step runs, and no conversation changes. Raises `NotFound` if no turn is stored.

        Args:
            agent: The name of the agent whose turns are sampled; by default this agent's.
            since: With `until`, when the turns were taken. A date stands for its start in UTC.
            partition: The only tenant whose turns are sampled.
            limit: The most turns to try, up to 10,000.
            budget: For all the trial's model calls together. The turns past it are skipped.
            compare: Says whether two answers in other words agree. It is a function of the stored
                answer and the new one, or a model. Without it, any two in prose count as the same.
            concurrency: The most turns that are tried at once, on all nodes together.
        """
        require_budget(budget)
        checks.integer("limit", limit, 1, MOST_TURNS)
        checks.integer("concurrency", concurrency, 1, _MOST_AT_ONCE)
        agent = self.name if agent is None else checks.name("an agent's name", agent)
        if partition is not None:
            checks.name("partition", partition)
        trial_id, database = secrets.token_hex(8), self._database
        name = self._versioned_name(compare)
        if compare is None:
            worker = self._register_trial_worker()
        else:  # No node's registry has this worker, since only the caller has `compare`.
            worker = self._new_worker(f"{name}.{trial_id}", compare)
        sampling = store.sample(agent, partition, *period(since, until), limit)
        if not (places := await database.run_long(sampling, _SECONDS_TO_SAMPLE)):
            chosen = "" if (since, until, partition) == (None,) * 3 else " that fits the filters"
            raise NotFound(f'the agent "{agent}" has no stored turn{chosen}')

        trial = {
            "id": trial_id,
            "candidate": self.name,
            "agent": agent,
            "worker": worker.name,
            "queue": worker.queue,
            "compares": compare is not None,
            "budget": write_accounts(trial_id, budget or Budget(), None),
        }
        # The jobs of a sequence run one at a time, so a trial never fills a queue's slots.
        jobs = [
            worker.new(trial_id, number).options(sequence=f"{trial_id}.{number % concurrency}")
            for number in range(1, len(places) + 1)
        ]
        with core_of(self.app).enqueuer.sending(jobs, hint=True) as send:
            beginning = store.begin(trial, places, send.specs, database.notify)
            send.inserted(await database.run(beginning))
        return self._handle(trial_id, name, compare)

    def trial(self, trial_id: str, *, compare: Compare | None = None) -> Trial:
        """Return the handle of a trial. To go on with one that has a `compare`, pass that again."""
        checks.name("a trial's id", trial_id)
        return self._handle(trial_id, self._versioned_name(compare), compare)

    try_on_sync = blocking(try_on)

    def _handle(self, trial_id: str, name: str, compare: Compare | None) -> Trial:
        def running(worker: str) -> AbstractAsyncContextManager[object]:
            return core_of(self.app).running_only(self._new_worker(worker, compare), _MOST_AT_ONCE)

        return Trial(trial_id, self._database, OwnNode(name, running))

    def _versioned_name(self, compare: Compare | None) -> str:
        """How the name of a trial's worker starts, if this agent can go on with that trial."""
        if isinstance(compare, str) or hasattr(compare, "complete"):
            self._config.as_model(compare)
        elif compare is not None:
            require_comparing(compare)
        core_of(self.app).load_imports()  # They may add tools.
        return f"{self.name}.trial.{self._versions.current(compare).digest}"

    def _register_trial_worker(self) -> Worker[..., Any]:
        """No other process has this worker, unless the version tells all that the agent sends."""
        version, registry = self._versions.current(), core_of(self.app).registry
        name = f"{self.name}.trial.{version.digest}"
        if not version.is_whole:
            name += f".{self._only_here}"
        if name not in registry:
            registry.add(self._new_worker(name, None), publish=False)
        return registry[name]

    def _new_worker(self, name: str, compare: Compare | None) -> Worker[..., Any]:
        async def work(job: Job, trial: str, number: int) -> Snooze | None:
            return await try_turn(self._definition, self._services, compare, job, trial, number)

        return Worker(
            work,
            core_of(self.app).enqueuer,
            {
                "name": name,
                "queue": self._definition.jobs.turn.queue,
                "priority": _LOWEST_PRIORITY,
                "max_attempts": STEP_ATTEMPTS,
                "timeout": 2 * STEP_TIMEOUT,
                "backoff": backoff,
            },
        )
