"""One user's share in a server."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO

from .daemon import POLL_INTERVAL, stop_postgres
from .keeper import ensure_keeper
from .layout import Layout
from .locks import open_lock, try_lock


class ServerShare:
    """A hold on the server, which keeps running while any process has one.

    A forked child inherits the share.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        layout.server_lock.touch(mode=0o600)
        self._users = open_lock(layout.users_lock)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Wait for any stop that is under way, then hold the start lock during the block."""
        fcntl.flock(self._users, fcntl.LOCK_SH)
        with open_lock(self._layout.start_lock) as start_lock:
            # A wait inside flock would also stop the holder, if that is another greenlet.
            while not try_lock(start_lock):
                time.sleep(POLL_INTERVAL)
            try:
                # The keeper comes first, in case this process is killed while it starts the server.
                ensure_keeper(self._layout)
                yield
            finally:
                fcntl.flock(start_lock, fcntl.LOCK_UN)

    def give_up(self) -> None:
        """Release the share. If it was the last one, return once the server has stopped."""
        try:
            users = FileIO(self._layout.users_lock, "r+")
        except FileNotFoundError:
            return
        finally:
            self._users.close()
        with users:
            if not try_lock(users):
                # Either others still use the server, or the keeper is already stopping it. In the
                # second case, this waits for the keeper.
                fcntl.flock(users, fcntl.LOCK_SH)
            elif self._layout.server_lock.exists():
                with open_lock(self._layout.server_lock) as server:
                    stop_postgres(server)
                self._layout.tidy()
