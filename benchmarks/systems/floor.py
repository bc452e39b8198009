"""The floor for streaming: httpx, httpx-sse and `json.loads` in the readers' process, and no store.

Each stream has a client of its own, because one httpx pool slows with the square of its size. The
clients share one TLS context, which is most of the cost of making one.
"""

import json
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import httpx
from httpx_sse import aconnect_sse

from benchmarks.rig import Rig

TLS = ssl.create_default_context()


async def read_reply(model_url: str, question: str) -> AsyncIterator[str]:
    messages = [{"role": "user", "content": question}]
    body = {"model": "streaming", "messages": messages, "stream": True}
    async with (
        httpx.AsyncClient(verify=TLS, trust_env=False, timeout=None) as client,
        aconnect_sse(client, "POST", f"{model_url}/chat/completions", json=body) as source,
    ):
        async for event in source.aiter_sse():
            if event.data != "[DONE]":
                for choice in json.loads(event.data)["choices"]:
                    if text := choice["delta"].get("content"):
                        yield text


class Streams:
    def __init__(self, rig: Rig, model_url: str) -> None:
        pass

    async def prepare(self) -> None:
        """There is no schema."""

    async def work(self) -> None:
        """There is no node."""


class Follower:
    def __init__(self, url: str, model_url: str) -> None:
        self._model_url = model_url

    async def prepare(self, contexts: AsyncExitStack) -> None:
        """Each stream makes its own connection."""

    def follow(self, question: str) -> AsyncIterator[str]:
        return read_reply(self._model_url, question)
