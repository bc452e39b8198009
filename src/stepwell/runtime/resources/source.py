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

_SURROUND = "put the override's block around app.running(), or whatever opens the resources"


@dataclass(eq=False)
class Holder:
    """A node, a runner or an `async with app:` block, for which the resources stay open."""

    loop: asyncio.AbstractEventLoop
    failure: ResourceError | None = None
    """Set from when a resource closes by itself until all are open again."""
    broken: asyncio.Event = field(default_factory=asyncio.Event)
    """Set on `loop` each time that one closes by itself."""


current_holder: ContextVar[Holder | None] = ContextVar("current_holder", default=None)
"""It tells a plain worker's thread which node it works for. One that has ended matches nothing."""


@dataclass(eq=False)
class Override:
    value: Any = field(repr=False)
    problem: str | None = None
    """Why there is no value, in a runner that could not be given a copy."""


@contextmanager
def overriding(overrides: list[Override], value: object) -> Iterator[None]:
    overrides.append(override := Override(value))
    try:
        yield
    finally:
        overrides.remove(override)


@dataclass(eq=False)
class _Shared:
    opening: Opening
    holders: list[Holder]
    uses: dict["Source", "_Shared | Override"] = field(default_factory=dict)
    """What its function was given by other resources while it opened."""

    @property
    def is_spoiled(self) -> bool:
        """Whether it has failed, or was made from one that has."""
        return self.opening.failure is not None or any(
            isinstance(used, _Shared) and used.is_spoiled for used in self.uses.copy().values()
        )

    def outdated_by(self) -> str | None:
        """Say which override has begun or ended since the value was made from that resource."""
        for source, used in self.uses.copy().items():
            latest = source.overrides[-1:]
            if latest and latest[0] is not used:
                return f'before the override of "{source.name}" began'
            if isinstance(used, Override):
                if not latest:
                    return f'under an override of "{source.name}" that has ended'
            elif reason := used.outdated_by():
                return reason
        return None


_current_shared: ContextVar[_Shared | None] = ContextVar("current_shared", default=None)
"""Set in a resource's own code."""


@dataclass
class _InProcess:
    lock: threading.Lock = field(default_factory=threading.Lock)
    shared: list[_Shared] = field(default_factory=list)
    wanted_by: dict[Holder, bool] = field(default_factory=dict)
    """Each holder whose block lasts, and whether an override kept it from opening the value."""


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
            if found.uses and (reason := found.outdated_by()):
                raise ResourceError(f'the resource "{self.name}" was opened {reason}: {_SURROUND}')
            return found.opening.value
        if found.problem is not None:
            raise ResourceError(found.problem)
        return found.value

    async def take(self, holder: Holder) -> None:
        """Share an opening that suits the holder, or make one. Call `leave` even on failure."""
        here, tried = self._here(), set[_Shared]()
        here.wanted_by[holder] = is_overridden = bool(self.overrides)
        if is_overridden or self._held_by(holder) is not None:
            return
        while True:
            with here.lock:
                shared = next((each for each in here.shared if each not in tried), None)
                if shared is None:
                    shared = _Shared(Opening(self.name, self._function), [holder])
                    here.shared.append(shared)
                    break
                tried.add(shared)
                if shared.holders and not self._suits(shared, holder):
                    continue
                if is_shared := bool(shared.holders):
                    shared.holders.append(holder)
            if not is_shared:  # It is closing, and may still have a port or a lock.
                await shared.opening.ended()
                continue
            await shared.opening.settled()
            if shared.opening.is_open and self._suits(shared, holder):
                return
            await self._release(holder)
        await self._open(shared)

    async def leave(self, holder: Holder) -> None:
        self._here().wanted_by.pop(holder, None)
        await self._release(holder)

    async def release_if_spoiled(self, holder: Holder) -> None:
        if (shared := self._held_by(holder)) is not None and shared.is_spoiled:
            await self._release(holder)

    def _held_by(self, holder: Holder) -> _Shared | None:
        return next((each for each in self._here().shared.copy() if holder in each.holders), None)

    async def _release(self, holder: Holder) -> None:
        """Close the holder's opening, unless another holder has it too."""
        here = self._here()
        with here.lock:
            if (shared := self._held_by(holder)) is None:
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
                holder.failure = failure
                holder.broken.set()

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
        if shared.is_spoiled or shared.opening.loop not in (None, holder.loop):
            return False
        uses = shared.uses.copy().items()
        return all(source._find(holder.loop, holder) is used for source, used in uses)

    def _find(
        self, loop: asyncio.AbstractEventLoop | None, holder: Holder | None
    ) -> _Shared | Override | None:
        def nearness(shared: _Shared) -> tuple[bool, bool, bool]:
            holders = shared.holders.copy()
            is_on_loop = any(each.loop is loop for each in holders)
            return is_on_loop, holder in holders, shared.outdated_by() is None

        if overrides := self.overrides[-1:]:
            return overrides[0]
        opened = [each for each in self._here().shared[::-1] if each.opening.is_open]
        return opened[0] if len(opened) == 1 else max(opened, key=nearness, default=None)

    def _advice(self) -> str:
        here = self._here()
        for holder, was_overridden in here.wanted_by.copy().items():
            if (failure := holder.failure) is not None:
                return f", since {failure}"
            if was_overridden:
                return f", since the override that stood in for it has ended: {_SURROUND}"
        if any(other.shared for other in self._by_process.copy().values() if other is not here):
            return (
                ' in this forked process, which must not use its parent\'s: enter "with app:" here '
                "to open its own"
            )
        if _current_shared.get() is not None:
            return ": a resource can use only those that are defined before it"
        return (
            ': use it in a job, or inside app.running(), "async with app:" or "with app:". '
            "It must be defined when that begins"
        )
