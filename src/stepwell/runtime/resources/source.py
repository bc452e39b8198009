"""Where one resource's value comes from: an override, or an opening that its holders share."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stepwell.errors import ResourceError
from stepwell.runtime.resources.opening import Opening


@dataclass(eq=False)
class Holder:
    """A node, a runner or an `async with app:` block, for which the resources stay open."""

    loop: asyncio.AbstractEventLoop
    on_break: Callable[[ResourceError], None]


current_holder: ContextVar[Holder | None] = ContextVar("current_holder", default=None)
"""It tells a plain worker's thread which node it works for. One that has ended matches nothing."""


@dataclass(eq=False)
class Override:
    value: Any = field(repr=False)
    problem: str | None = None
    """Why there is no value, in a runner that could not be given a copy."""


@dataclass(eq=False)
class _Shared:
    opening: Opening
    holders: list[Holder]
    uses: dict["Source", "_Shared | Override"] = field(default_factory=dict)
    """What its function was given by other resources while it opened."""


_current_shared: ContextVar[_Shared | None] = ContextVar("current_shared", default=None)
"""Set in a resource's own code."""


@dataclass
class _InProcess:
    lock: threading.Lock = field(default_factory=threading.Lock)
    shared: list[_Shared] = field(default_factory=list)


class Source:
    def __init__(self, function: Callable[[], object]) -> None:
        named: Any = function.func if isinstance(function, partial) else function
        named = named if hasattr(named, "__qualname__") else type(named)
        self.name: str = named.__name__
        # A runner finds its own copy of a resource by these, as it does middleware.
        self.__module__, self.__qualname__ = named.__module__, named.__qualname__
        self.overrides: list[Override] = []
        self._function = function
        # A forked child keeps its parent's entry, and never touches it.
        self._by_process: dict[int, _InProcess] = {}

    @property
    def is_caller(self) -> bool:
        """Whether the code that is running is this resource's own."""
        return _current_shared.get() in self._here().shared

    def value(self) -> Any:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = None
        if (found := self._find(loop, current_holder.get())) is None:
            raise ResourceError(f'the resource "{self.name}" is not open{self._advice()}')
        if (user := _current_shared.get()) is not None and user.opening.is_opening:
            user.uses[self] = found
        if isinstance(found, _Shared):
            return found.opening.value
        if found.problem is not None:
            raise ResourceError(found.problem)
        return found.value

    @contextmanager
    def overridden(self, override: Override) -> Iterator[None]:
        self.overrides.append(override)
        try:
            yield
        finally:
            self.overrides.remove(override)

    async def take(self, holder: Holder) -> None:
        """Share an opening that suits the holder, or make one. Call `release` even on failure."""
        here, tried = self._here(), set[_Shared]()
        while True:
            with here.lock:
                shared = next((each for each in here.shared if each not in tried), None)
                if shared is None:
                    shared = _Shared(Opening(self.name, self._function), [holder])
                    here.shared.append(shared)
                    break
                tried.add(shared)
                if not self._suits(shared, holder):
                    continue
                if is_shared := bool(shared.holders):
                    shared.holders.append(holder)
            if not is_shared:  # It is closing, and may still have a port or a lock.
                await shared.opening.ended()
                continue
            await shared.opening.settled()
            if shared.opening.is_open and self._suits(shared, holder):
                return
            await self.release(holder)
        await self._open(shared)

    async def release(self, holder: Holder) -> None:
        """Close the holder's opening, unless another holder has it too."""
        here = self._here()
        with here.lock:
            if (shared := next((s for s in here.shared if holder in s.holders), None)) is None:
                return
            shared.holders.remove(holder)
            if shared.holders:
                return
        try:
            await shared.opening.close()
        finally:
            with here.lock:
                here.shared.remove(shared)

    async def _open(self, shared: _Shared) -> None:
        def tell_holders(failure: ResourceError) -> None:
            for holder in list(shared.holders):
                holder.on_break(failure)

        opening = shared.opening
        opening.on_break = tell_holders
        token = _current_shared.set(shared)
        try:
            opening.start()
        finally:
            _current_shared.reset(token)
        await opening.settled()
        if opening.failure is not None:
            raise opening.failure

    def _here(self) -> _InProcess:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, _InProcess())

    def _suits(self, shared: _Shared, holder: Holder) -> bool:
        """Whether the holder could have made the same: on that loop, and from the same values."""
        if shared.opening.failure is not None or shared.opening.loop not in (None, holder.loop):
            return False
        uses = shared.uses.copy().items()
        return all(source._find(holder.loop, holder) is used for source, used in uses)

    def _find(
        self, loop: asyncio.AbstractEventLoop | None, holder: Holder | None
    ) -> _Shared | Override | None:
        def nearness(shared: _Shared) -> tuple[bool, bool]:
            holders = shared.holders.copy()
            return any(each.loop is loop for each in holders), holder in holders

        if overrides := self.overrides[-1:]:
            return overrides[0]
        opened = [each for each in self._here().shared[::-1] if each.opening.is_open]
        return opened[0] if len(opened) == 1 else max(opened, key=nearness, default=None)

    def _advice(self) -> str:
        here = self._here()
        for shared in here.shared.copy():
            if shared.opening.failure is not None:
                return f", since {shared.opening.failure}"
        if any(other.shared for other in self._by_process.copy().values() if other is not here):
            return (
                ' in this forked process, which must not use its parent\'s: enter "with app:" here '
                "to open its own"
            )
        if _current_shared.get() is not None:
            return ": a resource can use only those that are defined before it"
        return (
            ': use it in a job, or inside app.running(), "async with app:" or "with app:". '
            "It must be defined, and not overridden, when that begins"
        )
