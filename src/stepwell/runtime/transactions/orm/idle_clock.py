"""How long a transaction has been left idle."""

import time


class IdleClock:
    """Drivers drop the server's reason for ending an idle session, so the time must tell it."""

    def __init__(self) -> None:
        self._since: float | None = None
        self.seconds = 0.0
        """The pause before the latest statement."""

    def statement_begins(self) -> None:
        if self._since is not None:
            self.seconds, self._since = time.monotonic() - self._since, None

    def statement_ends(self) -> None:
        self._since = time.monotonic()
