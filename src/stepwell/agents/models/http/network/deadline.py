"""The time limit of one request."""

import asyncio

from stepwell.agents.models.model import ModelError

SILENT_SECONDS = 600.0
LONGEST_SECONDS = 3600.0


class Deadline:
    """Holds a request to its timeout. Without one, a stream may go on while it makes progress.

    The longest replies take most of an hour, and each attempt that is cut short is billed.
    """

    def __init__(self, seconds: float | None) -> None:
        self._now = asyncio.get_running_loop().time
        self._began = self._now()
        self._due = self._began + (seconds or SILENT_SECONDS)
        self._latest = self._began + (seconds or LONGEST_SECONDS)
        self.timeout = asyncio.timeout_at(self._due)

    def note_progress(self) -> None:
        due = self._now() + SILENT_SECONDS
        # Setting a timer for every token would be wasteful.
        is_worth_moving = self._due < self._latest and due - self._due > SILENT_SECONDS / 100
        if is_worth_moving and not self.timeout.expired():
            self._due = min(due, self._latest)
            self.timeout.reschedule(self._due)

    def error(self) -> ModelError:
        waited = round(self._due - self._began, 3)
        return ModelError(f"no whole reply in {waited:g} s", retryable=True, code="timeout")
