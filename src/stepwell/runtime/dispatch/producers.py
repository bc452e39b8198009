"""All of a node's producers, and which of them take part in its exchanges."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import cycle, islice
from math import ceil

from stepwell.queue.lifecycle.exchange import ExchangeResult
from stepwell.queue.lifecycle.lanes import LaneRange
from stepwell.runtime.dispatch.producer import Producer
from stepwell.runtime.dispatch.round_robin import LONGEST_SLEEP

# The queues that a poll claims from without a cause. A node with no more than these rests none.
_IN_TURN = 4


class Producers(dict[str, Producer]):
    """The producer of each queue that the node serves, by the queue's name.

    A producer with nothing to do *rests*: exchanges neither claim for it nor read its controls. A
    wake-up, a hint, a job that is about to fall due or its turn in the polls makes it active again.
    """

    def __init__(self, limits: Mapping[str, int], wake: Callable[[], None]) -> None:
        super().__init__(
            (queue, Producer(queue, limit, partial(self._activate, queue)))
            for queue, limit in limits.items()
        )
        self._wake = wake
        self._active = dict(self)
        self._turns = cycle(self.values())
        self._poll_due = self._wakeups_due = True
        self._now = self._soon = 0
        self.announced: list[Mapping[str, list[LaneRange]]] = []
        """The wake-ups of each exchange, by queue, until the sweeper takes them."""

    def take_slot(self, queue: str) -> None:
        self[queue].take_slot()

    def free_slot(self, queue: str) -> None:
        self[queue].free_slot()

    def hint(self, queues: Iterable[str] | None = None) -> None:
        """Note that these queues may have new jobs. None means any, as the wake-ups will show."""
        if queues is None:
            queues = [name for name, each in self._active.items() if not each.may_rest(self._soon)]
            self._wakeups_due = True
            self._wake()
        for queue in queues:
            if producer := self.get(queue):
                producer.hint()

    def claim_again(self) -> None:
        """Have every producer make a full claim, which looks for suspects too."""
        for producer in self.values():
            producer.expect_jobs(suspects=True)

    def poll(self) -> None:
        """Ask for an exchange in which every producer that cannot rest makes a full claim."""
        self._poll_due = True
        self._wake()

    def want_exchange(self, claiming: bool) -> bool:
        if self._poll_due or self._wakeups_due:
            return bool(self)
        return any(producer.has_request(claiming) for producer in self._active.values())

    def begin_exchange(self, horizon: float) -> list[Producer]:
        """Return the producers that take part, in lock order.

        `horizon` is how many seconds ahead a claim usually looks for the next job to fall due.
        """
        if self._poll_due:
            self._poll(horizon)
        self._poll_due = self._wakeups_due = False
        return [self[queue] for queue in sorted(self._active)]

    def learn(self, reply: ExchangeResult) -> None:
        self._now = reply.now
        for queue in reply.controls.keys() | reply.woken.keys():
            self._active[queue] = self[queue]
            self[queue].learn(reply)
        if reply.woken:
            self.announced.append(reply.woken)

    def _poll(self, horizon: float) -> None:
        # This is the database's time, so that a jump of its clock ends a rest as well.
        self._soon = self._now + round(horizon * 1e6)
        # A producer that is about to rest looks far enough ahead to last until its next turn.
        long_horizon = max(horizon, min(horizon * ceil(len(self) / _IN_TURN), LONGEST_SLEEP))
        in_turn = set(islice(self._turns, _IN_TURN))
        self._active = {}
        for producer in self.values():
            if producer in in_turn or not producer.may_rest(self._soon):
                producer.poll(horizon, long_horizon)

    def _activate(self, queue: str) -> None:
        self._active[queue] = self[queue]
        self._wake()
