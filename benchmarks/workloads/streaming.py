"""Replies that stream from a model's server, through one node, to readers in another process."""

import asyncio

from benchmarks.cpu import cpu_used
from benchmarks.loopback.sidecar import Sidecar
from benchmarks.machine import allow_open_files
from benchmarks.readers import Readers
from benchmarks.rig import Figures, Rig

WARM_UP = {"streams": 10, "chunks": 6}
SETTLE_SECONDS = 1


async def together(rig: Rig, streams: int, chunks: int) -> Figures:
    allow_open_files(2 * streams + 256)
    model, readers = await warmed_up(rig)
    return await measure(rig, model, readers, streams, chunks)


async def beside_idle_readers(rig: Rig, idle: int, chunks: int) -> Figures:
    """The silent runs exist in both halves, so only their readers differ."""
    model, readers = await warmed_up(rig)
    await readers.ask("start_silent_runs", count=idle)
    alone = await measure(rig, model, readers, 1, chunks)
    await readers.ask("follow_silent_runs")
    await asyncio.sleep(SETTLE_SECONDS)
    beside = await measure(rig, model, readers, 1, chunks)
    if (waiting := await readers.ask("count_idle_readers")) != idle:
        raise RuntimeError(f"of {idle} idle readers, {waiting} were still waiting at the end")
    halves = {"alone": alone, "beside": beside}
    return {f"{half}_{name}": value for half in halves for name, value in halves[half].items()}


async def warmed_up(rig: Rig) -> tuple[Sidecar, Readers]:
    model = await Sidecar.start("streaming_model")
    model_url = f"http://127.0.0.1:{model.port}/v1"
    node = await rig.streams(model_url=model_url)
    await node.work()
    readers = await Readers.start(rig.system, rig.url, model_url)
    await readers.ask("follow", **WARM_UP)
    return model, readers


async def measure(rig: Rig, model: Sidecar, readers: Readers, streams: int, chunks: int) -> Figures:
    before = await model.ask()
    async with cpu_used(rig.observer) as used:
        figures = await readers.ask("follow", streams=streams, chunks=chunks)
    if (calls := await model.ask() - before) != streams:
        raise RuntimeError(f"{streams} runs made {calls} calls")
    seconds = sum(used.values()) + figures["readers_cpu_s"]
    per_chunk = 1e6 * seconds / (streams * chunks)
    return figures | used | {"cpu_s": seconds, "cpu_us_per_chunk": per_chunk}
