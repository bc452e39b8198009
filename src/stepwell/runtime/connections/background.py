"""An event loop on a thread of its own, where client calls run when no app is open."""

import asyncio
import os
import threading

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None

# Keeps alive the objects that a forked child inherits. Garbage-collecting them would disturb the
# parent's sockets.
inherited: list[object] = []


def loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="stepwell client", daemon=True).start()
        return _loop


def _start_afresh() -> None:
    global _lock, _loop
    inherited.append(_loop)
    _lock, _loop = threading.Lock(), None


os.register_at_fork(after_in_child=_start_afresh)
