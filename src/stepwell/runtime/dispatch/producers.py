"""All of a node's producers, and what the rest of the node tells them."""

from collections.abc import Callable, Iterable, Mapping

from stepwell.runtime.dispatch.producer import Producer


class Producers(dict[str, Producer]):
    """The producer of each queue that the node serves, by the queue's name."""

    def __init__(self, limits: Mapping[str, int], wake: Callable[[], None]) -> None:
        super().__init__({queue: Producer(queue, limit, wake) for queue, limit in limits.items()})

    def take_slot(self, queue: str) -> None:
        self[queue].busy += 1

    def free_slot(self, queue: str) -> None:
        self[queue].busy -= 1

    def hint(self, queues: Iterable[str] | None = None) -> None:
        """Note that these queues may have new jobs. None means every queue."""
        for queue in self if queues is None else queues:
            if producer := self.get(queue):
                producer.hint()

    def claim_again(self) -> None:
        """Have every producer make a full claim, which looks for suspects too."""
        for producer in self.values():
            producer.expect_jobs(suspects=True)
