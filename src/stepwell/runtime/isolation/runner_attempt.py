"""The half of an isolated attempt that is in the runner: middleware, worker and transaction."""

import asyncio
from typing import Any

from opentelemetry import context, trace

from stepwell.queue.lifecycle.finish import Finished, Outcome
from stepwell.runtime.execution.attempt import Attempt, AttemptResult, Owner
from stepwell.runtime.isolation.channel import Channel
from stepwell.runtime.isolation.messages import Committing, Concluded, Run, Settled
from stepwell.runtime.isolation.portable import Portable
from stepwell.runtime.transactions.job_transaction import JobTransaction
from stepwell.runtime.worker import Worker
from stepwell.telemetry import attempt_context, propagation, providers


class RunnerAttempt(Attempt):
    def __init__(self, order: Run, worker: Worker[..., Any], owner: Owner, channel: Channel):
        super().__init__(order.claim, worker, owner)
        self.result = AttemptResult() if order.wants_result else None
        self._order = order
        self._channel = channel
        self._awaits_commit = False
        self._notes: attempt_context.Notes = {}

    async def make(self) -> None:
        observers = providers.look_up()
        if self._order.trace is not None and observers.tracer is None:
            observers = observers._replace(
                tracer=_ContinuingTracer(), shows_content=self._order.shows_content
            )
        self.task = asyncio.create_task(self.run(observers))
        await asyncio.wait([self.task])
        self.task.result()
        if self._awaits_commit and isinstance(order := await self._channel.orders.get(), Settled):
            super().settle(order.finished)

    def settle(self, finished: Finished) -> None:
        super().settle(finished)
        self._tell_outcome(finished)

    async def _work(self, traced: bool) -> Outcome | BaseException | None:
        context.attach(propagation.to_context(self._order.trace))
        attempt_context.enter(self.claim.partition, self._notes)
        return await super()._work(traced=False)  # The attempt's span is the node's.

    async def _read_arguments(self) -> str:
        self.job._checkpoint = self._order.checkpoint
        self.job._keyring = self._owner.enqueuer.keyring if self._order.encrypted else None
        return self.claim.args or "{}"

    def _traceparent(self) -> str | None:
        return self._order.trace

    def _set_timer(self, extra: float = 0) -> None:
        """The timeout is the node's."""

    async def _end_transaction(
        self, transaction: JobTransaction, ending: Outcome | BaseException | None
    ) -> None:
        self._channel.send(Committing())
        await super()._end_transaction(transaction, ending)

    def _conclude(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._awaits_commit = self._on_commit is not None
        self._tell_outcome(None)

    def _tell_outcome(self, finished: Finished | None) -> None:
        assert self.outcome is not None
        value = error = None
        if (result := self.result) is not None:
            value = Portable.of_value(result.value)
            error = None if result.error is None else Portable.of_error(result.error)
        self._channel.send(
            Concluded(self.outcome, finished, self._awaits_commit, value, error, self._notes)
        )


class _ContinuingTracer(trace.NoOpTracer):
    """For a runner that exports no spans: the jobs that it enqueues still link to the attempt."""

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return trace.NonRecordingSpan(trace.get_current_span().get_span_context())
