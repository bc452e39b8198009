"""Agent steps: many conversations at once, and one alone."""

import asyncio
import time

from benchmarks.catalog import RUNTIMES
from benchmarks.rig import Figures, Rig
from benchmarks.systems.script import Script

WARM_UP = 10


async def together(rig: Rig, conversations: int, turns: int) -> Figures:
    script = Script(rig.tally, turns)
    agents = await rig.agents(script=script)
    await agents.work()
    await asyncio.gather(*(agents.start(f"warm-{n}") for n in range(WARM_UP)))
    await rig.finish(agents, WARM_UP * script.steps)

    steps = conversations * script.steps
    total = len(rig.tally) + steps
    wal, trips = await rig.observer.wal_bytes(), await rig.round_trips()
    began = time.perf_counter()
    await asyncio.gather(*(agents.start(f"timed-{n}") for n in range(conversations)))
    ended = await rig.finish(agents, total)
    figures = {"steps_per_s": steps / (ended - began)}
    if rig.system in RUNTIMES:
        figures["wal_per_step"] = (await rig.observer.wal_bytes() - wal) / steps
    if rig.proxy:
        figures["trips_per_step"] = (await rig.round_trips() - trips) / steps
    await rig.verify(agents, total)
    return figures


async def alone(rig: Rig, conversations: int, turns: int) -> Figures:
    """From a conversation's first step to its last, so starting and waiting do not count."""
    script = Script(rig.tally, turns)
    agents = await rig.agents(script=script)
    await agents.work()
    gaps = []
    for n in range(1 + conversations):
        first = n * script.steps
        await agents.start(f"alone-{n}")
        await rig.finish(agents, first + script.steps)
        gaps.append(1000 / rig.tally.rate(first, first + script.steps))
    await rig.verify(agents, len(gaps) * script.steps)
    return {"step_ms": sum(gaps[1:]) / conversations}  # The first one warms up.
