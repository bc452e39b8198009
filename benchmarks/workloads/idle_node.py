"""What a node costs while it has nothing to do, with few queues and then with many."""

import asyncio

from benchmarks.cpu import cpu_used
from benchmarks.rig import Figures, Rig
from benchmarks.systems.stepwell import LIMIT
from stepwell import App, Job

SETTLE_SECONDS = 2


async def few_and_many(rig: Rig, few: int, many: int, seconds: int) -> Figures:
    figures = {}
    for name, queues in (("few", few), ("many", many)):
        used = await idle_cpu(rig, queues, seconds)
        node, postgres = (100 * used[each] / seconds for each in ("node_cpu_s", "postgres_cpu_s"))
        figures |= {f"{name}_node": node, f"{name}_postgres": postgres, name: node + postgres}
    return figures


async def idle_cpu(rig: Rig, queues: int, seconds: int) -> dict[str, float]:
    names = [f"queue-{n}" for n in range(queues)]
    app = App(rig.url, queues=dict.fromkeys(names, LIMIT))

    @app.worker
    async def mark(job: Job) -> None:
        rig.tally.mark()

    async def use_every_queue() -> None:
        planned = len(rig.tally) + queues
        await app.enqueue_many([mark.new().options(queue=name) for name in names])
        await rig.tally.reach(planned)

    await app.migrate()
    async with app, app.running():
        await use_every_queue()
        # Otherwise autovacuum would tidy up after those jobs while the node is measured.
        await rig.observer.execute("vacuum analyze")
        await asyncio.sleep(SETTLE_SECONDS)
        async with cpu_used(rig.observer) as used:
            await asyncio.sleep(seconds)
        await use_every_queue()  # A node that had stopped would be cheap too.
    return used
