"""An app's resources, which open in the order of their definition and close in reverse."""

import asyncio
import inspect
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from contextvars import copy_context
from typing import Any

from stepwell.errors import ConfigError
from stepwell.runtime.concurrency.tasks import Tasks
from stepwell.runtime.resources.reopening import keep_open
from stepwell.runtime.resources.resource import Resource
from stepwell.runtime.resources.source import Holder, Override, Source, current_holder


class Resources:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.other_overrides: dict[str, list[Override]] = {}
        """By name, those of what is no resource, such as a model. Runners are given them too."""
        self._closings = Tasks()
        self._blocks: dict[asyncio.AbstractEventLoop, list[AbstractAsyncContextManager[Any]]] = {}
        self._blocking_blocks: list[AbstractContextManager[None]] = []

    def add(self, function: Callable[[], object]) -> Resource[Any]:
        if not callable(function):
            kind = type(function).__name__
            raise ConfigError(f"resource takes a function that yields or returns it, not {kind}")
        source = Source(function)
        try:
            with suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(function, follow_wrapped=_is_context_manager(function)).bind()
        except TypeError:
            raise ConfigError(
                f'the resource "{source.name}" cannot take arguments: to use an earlier resource, '
                "call its get()"
            ) from None
        self.sources.append(source)
        return Resource(source)

    @asynccontextmanager
    async def held(
        self, *, reopens: bool = True, on_reopen: Callable[[], None] = lambda: None
    ) -> AsyncIterator[Holder]:
        """Keep every resource open during the block, and reopen any that closes by itself."""
        sources, holder = self.sources.copy(), Holder(asyncio.get_running_loop())
        # A resource that enters the app would wait for itself, and keep itself open.
        if not sources or any(source.is_caller for source in sources):
            yield holder
            return
        current_holder.set(holder)  # Never reset, since a block may end in another context.
        reopening = None
        try:
            for source in sources:
                await source.take(holder)
            if reopens:
                reopening = asyncio.create_task(
                    keep_open(sources, holder, on_reopen), name="stepwell resources"
                )
            yield holder
        finally:
            await self._release(sources, holder, reopening)

    async def enter(self) -> None:
        """Begin an `async with app:` block."""
        block = self.held()
        await block.__aenter__()
        self._blocks.setdefault(asyncio.get_running_loop(), []).append(block)

    async def leave(self) -> None:
        blocks = self._blocks[loop := asyncio.get_running_loop()]
        block = blocks.pop()
        if not blocks:
            del self._blocks[loop]
        await block.__aexit__(None, None, None)

    def enter_sync(self) -> None:
        """Begin a `with app:` block."""
        block = self._held_on_thread()
        block.__enter__()
        self._blocking_blocks.append(block)

    def leave_sync(self) -> None:
        self._blocking_blocks.pop().__exit__(None, None, None)

    async def _release(
        self, sources: list[Source], holder: Holder, reopening: asyncio.Task[None] | None
    ) -> None:
        async def in_reverse() -> None:
            if reopening is not None:
                reopening.cancel()
                await asyncio.wait([reopening])
            for source in reversed(sources):
                await source.leave(holder)

        # In a task, so that a cancellation of the caller leaves nothing open.
        self._closings.add(closing := asyncio.create_task(in_reverse(), name="stepwell resources"))
        closing.add_done_callback(self._closings.discard)
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await asyncio.shield(closing)
            raise

    @contextmanager
    def _held_on_thread(self) -> Iterator[None]:
        """A blocking program has no event loop, so one runs on a thread for async resources."""
        opened: Future[None] = Future()
        loop, pid = asyncio.new_event_loop(), os.getpid()

        async def hold() -> None:
            try:
                async with self.held():
                    opened.set_result(None)
                    await asyncio.Event().wait()
            except BaseException as error:
                if not opened.done():
                    opened.set_exception(error)

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait([holding]))

        holding = loop.create_task(hold(), context=copy_context())
        thread = threading.Thread(target=run, name="stepwell resources", daemon=True)
        thread.start()
        try:
            opened.result()
            yield
        finally:
            if os.getpid() == pid:  # A forked child has no such thread.
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(holding.cancel)
                thread.join()


def _is_context_manager(function: object) -> bool:
    """Whether contextlib has wrapped it. Other decorators may supply the arguments themselves."""
    return getattr(function, "__globals__", {}).get("__name__") == "contextlib"
