"""The app of the nodes that are killed. An end step kills its node at its first attempt."""

import os
import signal

from stepwell import App
from stepwell.agents import Context, RunInfo
from tests.agents.end_step.shop import plain, write

app = App(lease=4, poll=0.25, queues={"agents": 1})
shop = plain(app)


@shop.step(on="end")
async def record(ctx: Context, ended: RunInfo) -> None:
    if ended.output == "re: before the write" and ctx.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    await write(ctx, "shop", ended)
    if ended.output == "re: after the write" and ctx.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
