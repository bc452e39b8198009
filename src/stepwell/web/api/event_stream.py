"""A conversation's events as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stepwell.agents import Event
from stepwell.errors import DatabaseUnavailable, NotFound
from stepwell.web import values

HEARTBEAT = 15.0
SESSION_CHECK = 1.0
"""For how many seconds events are sent before the reader's session is checked again."""
LIFETIME = 300.0
"""Seconds until a stream is closed.

The client reconnects with its last id, and is authorized anew.
"""


class EventStream(Response):
    media_type = "text/event-stream"

    def __init__(
        self, events: AsyncIterator[Event], is_signed_out: Callable[[], Awaitable[bool]]
    ) -> None:
        self._events = events
        self._is_signed_out = is_signed_out
        self.status_code = 200
        # Without this header, nginx would buffer the events.
        self.init_headers({"x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

        async def tell() -> None:
            try:
                checked = time.monotonic()
                async for event in self._events:
                    if time.monotonic() >= checked + SESSION_CHECK:
                        if await self._is_signed_out():
                            return
                        checked = time.monotonic()
                    data = values.dumps(event)
                    await write(f"id: {event.cursor}\nevent: {event.type}\ndata: {data}\n\n")
            except NotFound:  # The conversation was deleted meanwhile.
                pass
            except DatabaseUnavailable:  # The app is closing, and the client will reconnect.
                return
            await write("event: end\ndata: {}\n\n")

        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT)
                await write(":\n\n")

        async def await_departure() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await write("retry: 1000\n\n")
        tasks = [asyncio.create_task(each()) for each in (tell, keep_alive, await_departure)]
        try:
            done, _ = await asyncio.wait(tasks, timeout=LIFETIME, return_when="FIRST_COMPLETED")
        finally:
            for task in tasks:
                task.cancel()
        for task in done:
            task.result()
        await send({"type": "http.response.body"})
