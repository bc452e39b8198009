"""How queues and their limits look."""

from collections.abc import Sequence

from stepwell.cli.views import layout, terminal
from stepwell.cli.views.layout import Cell
from stepwell.queue.admin.queue_admin import QueueInfo
from stepwell.queue.limits.queue_limits import NAMES, Limits
from stepwell.runtime.wording import rough

_NUMBERS = ["NODES", "LIMIT", "BUSY", "READY", "LATER", "DEAD", "LAG"]


def print_table(queues: Sequence[QueueInfo]) -> None:
    titles = ["QUEUE", "STATUS", *_NUMBERS]
    layout.print_table(titles, map(_row, queues), right=_NUMBERS, elastic=["QUEUE"])
    for queue in queues:
        if queue.limits != Limits():
            terminal.out(f'queue "{queue.name}" {in_words(queue.limits)}')


def in_words(limits: Limits) -> str:
    values = {name.replace("_", " "): getattr(limits, name) for name in NAMES}
    words = ", ".join(f"{name} {value}" for name, value in values.items() if value is not None)
    return f"has {words or 'no limit across nodes'}"


def _row(queue: QueueInfo) -> list[Cell | str]:
    counts = queue.counts
    status = Cell("running", "green") if queue.nodes else Cell("no node", "red")
    return [
        queue.name,
        Cell("paused", "yellow") if queue.paused else status,
        str(queue.nodes),
        "-" if queue.limit is None else str(queue.limit),
        f"{counts['executing']}/{queue.slots}",
        f"{counts['available']:,}",
        f"{counts['scheduled'] + counts['retryable'] + counts['waiting']:,}",
        Cell(f"{counts['discarded']:,}", "red" if counts["discarded"] else ""),
        "-" if queue.oldest_wait is None else rough(queue.oldest_wait),
    ]
