"""A node's claims in turns, made one at a time, with no service to hide a fault."""

import secrets
from collections import Counter

from stepwell.queue import nodes
from stepwell.queue.lifecycle import sweep
from stepwell.queue.lifecycle.exchange import WakeupCursor, exchange
from stepwell.runtime.dispatch.producers import Producers
from tests.support.hand import completed


class Claimer:
    def __init__(self, hand, slots=10, notify=False, worker="work"):
        self.hand = hand
        self._notify = notify
        self._worker = worker
        self.id = secrets.randbits(63)
        self.producers = Producers({"default": slots}, lambda: None)
        self.producer = self.producers["default"]
        self.running = []
        self.buffers = 0
        """The most pages that one exchange of the last `poll` touched."""
        self._wakeup_cursor = WakeupCursor()
        hand.run(nodes.register(self.id, "claimer", {"default": slots}, {}, [worker], 600))
        self.poll(claiming=False)

    def sweep(self):
        for _, partition, span in self.hand.run(sweep.lanes(["default"], "", self.claimant())):
            self.producer.find(partition, span)

    def poll(self, finishing=(), claiming=True):
        """Exchange until there is nothing more to ask, and give the new claims."""
        self.running = [each for each in self.running if each not in finishing]
        self.producer.busy = len(self.running)
        self.producer.poll(1, 1)
        before, self.buffers = len(self.running), 0
        self.send(self.request([completed(each) for each in finishing], claiming))
        while self.producer.has_request(claiming):
            self.send(self.request([], claiming))
        return self.running[before:]

    def request(self, outcomes=(), claiming=True):
        running = Counter(each.partition or "" for each in self.running)
        asks = self.producer.has_request(claiming)
        return exchange(
            claimant=self.claimant(),
            queues=["default"],
            outcomes=outcomes,
            free_slots={"default": 10},
            requests=[self.producer.claim_request(claiming, True, lambda _: running)]
            if asks
            else [],
            wakeup_cursor=self._wakeup_cursor,
            horizon=1,
            notify=self._notify,
        )

    def send(self, request):
        reply = self.hand.run(request)
        self.buffers = max(self.buffers, self.hand.buffers)
        self._wakeup_cursor = reply.wakeup_cursor
        self.producers.learn(reply)
        self.running += reply.claims
        self.producer.busy = len(self.running)

    def claimant(self):
        return self.hand.claimant() | {"node": self.id, "workers": [self._worker]}


def partitions(claims):
    return "".join(each.partition or "-" for each in claims)
