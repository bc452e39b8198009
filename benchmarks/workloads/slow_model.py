"""Many runs at once, each of them one slow model call over HTTP."""

import asyncio
import time

from benchmarks.loopback.sidecar import Sidecar
from benchmarks.machine import allow_open_files
from benchmarks.rig import Figures, Rig
from benchmarks.systems.script import Script


async def at_once(rig: Rig, runs: int, pause: float) -> Figures:
    allow_open_files(2 * runs + 256)
    model = await Sidecar.start("model", pause)
    url = f"http://127.0.0.1:{model.port}/v1"
    agents = await rig.agents(script=Script(rig.tally, turns=1), limit=runs, model_url=url)
    await agents.work()

    connections = 0
    began = time.perf_counter()
    starting = asyncio.gather(*(agents.start(f"run-{n}") for n in range(runs)))
    while not starting.done() or await agents.is_pending():
        connections = max(connections, await rig.observer.other_connections())
        await asyncio.sleep(0.02)
    seconds = time.perf_counter() - began
    await starting

    calls, answers = await model.ask(), await agents.count_done()
    if not calls == answers == runs:
        raise RuntimeError(f"{runs} runs made {calls} calls and stored {answers} answers")
    return {"seconds": seconds, "connections": connections}
