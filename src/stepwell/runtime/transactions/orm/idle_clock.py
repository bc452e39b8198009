"""How long a transaction has been left idle."""

import time

# On a busy node, a statement is sent a little after it begins here, and is answered a little before
# it ends here. The server counts both as idle time.
_LONGEST_LAG = 1.0


class IdleClock:
    """Drivers drop the server's reason for ending an idle session, so the time must tell it."""

    def __init__(self) -> None:
        self._since = self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        """The longest that the server may have waited for the statement that has just failed."""
        return min(time.monotonic(), self._began + _LONGEST_LAG) - self._since

    def statement_begins(self) -> None:
        self._began = time.monotonic()

    def statement_ends(self) -> None:
        self._since = max(self._began, time.monotonic() - _LONGEST_LAG)
