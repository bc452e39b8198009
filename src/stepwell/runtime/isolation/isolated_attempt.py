"""The half of an isolated attempt that is in the node: claim, slot, timeout and span."""

import asyncio
import logging
from typing import Any

from stepwell.errors import ConfigError
from stepwell.queue.jobs import job_error
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.finish import Finished, Outcome
from stepwell.runtime.execution.attempt import Attempt, Owner
from stepwell.runtime.execution.lingering import LingeringCall
from stepwell.runtime.isolation import logs, messages
from stepwell.runtime.isolation.process import Process
from stepwell.runtime.isolation.process_pool import ProcessPool
from stepwell.runtime.isolation.requests import Requests
from stepwell.runtime.worker import Worker
from stepwell.telemetry import providers

logger = logging.getLogger("stepwell")

SECONDS_WITHOUT_PROCESS = 5


class IsolatedAttempt(Attempt):
    def __init__(
        self,
        processes: ProcessPool,
        claim: Claim,
        worker: Worker[..., Any],
        owner: Owner,
        earlier: LingeringCall | None,
    ) -> None:
        super().__init__(claim, worker, owner, earlier=earlier)
        self._processes = processes
        self._process: Process | None = None
        self._awaits_commit = False

    def settle(self, finished: Finished) -> None:
        super().settle(finished)
        if self._awaits_commit and self._process is not None and self.outcome is not None:
            job_id, key = self.claim.id, str(self.claim.id)
            own = Finished(
                {job_id: finished.verdict(self.outcome)}, {key: finished.replies.get(key)}
            )
            self._process.send(messages.Settled(own))

    def _decode(self, args: str) -> dict[str, Any]:
        # The runner decodes the arguments. Validators are users' code, which may hang or crash.
        return {} if self._worker.trace_parent is None else super()._decode(args)

    async def _call(self, arguments: dict[str, Any]) -> Outcome | None:
        try:
            process = self._process = await self._processes.take()
        except ConfigError as error:
            return self._postponed(error)
        requests = Requests(process, self._owner)
        try:
            await self._follow(process, requests)
        except BaseException:
            process.kill()
            await asyncio.wait([process.life])
            await requests.end_backend()
            raise
        finally:
            self._process = None
            requests.close()
        self._processes.give_back(process)
        return None

    async def _follow(self, process: Process, requests: Requests) -> None:
        job = self.job
        is_encrypted, wants_result = job._keyring is not None, self.result is not None
        process.send(
            messages.Run(
                job._claim,
                job._checkpoint,
                is_encrypted,
                self._traceparent(),
                providers.current().shows_content,
                wants_result,
                logs.levels(),
            )
        )
        self._set_timer()
        while True:
            match message := await process.receive():
                case messages.Committing():
                    self._committing = True
                    self._cancel_timer()
                case messages.Concluded():
                    self._take_outcome(message)
                case messages.Idle():
                    return
                case _:
                    requests.serve(message)

    def _take_outcome(self, concluded: messages.Concluded) -> None:
        if self._trace is not None:
            self._trace.leave()
            self._trace.notes.update(concluded.notes)
        if self.result is not None:
            self.result.value = concluded.value.value() if concluded.value else None
            self.result.error = concluded.error.error() if concluded.error else None
        self._awaits_commit = concluded.awaits_commit
        if concluded.finished is None:
            self._conclude(concluded.outcome)
        else:
            self._take_committed(concluded.outcome, concluded.finished)

    def _interrupt(self, outcome: Outcome) -> None:
        if self._process is not None:
            self._process.kill()  # First, so that the worker is not still running beside its retry.
        super()._interrupt(outcome)

    def _postponed(self, error: ConfigError) -> Outcome:
        """A node that cannot start a runner is at fault itself, so the job spends no attempt."""
        if self.result is not None:
            self.result.error = error
        claim, delay = self.claim, SECONDS_WITHOUT_PROCESS
        logger.error("job %d (%s) is put off for %d s: %s", claim.id, claim.worker, delay, error)
        note = job_error.note(type(error).__name__, str(error))
        return Outcome(claim.id, claim.token, "released", error=note, delay=delay)
