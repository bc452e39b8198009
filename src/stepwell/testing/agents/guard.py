"""Failing a test that has tried to call a model which is not on loopback."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from stepwell.agents.models.guard import refusals

__tracebackhide__ = True


class ModelGuard:
    """Has such calls refused while its block lasts, and reports them at its end."""

    def __init__(self, *, allow: bool) -> None:
        self._allow = allow
        self._record: Path | None = None
        self._reported = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if not self._allow:
                folder = stack.enter_context(TemporaryDirectory(prefix="stepwell-"))
                self._record, self._reported = Path(folder, "refused"), 0
                self._record.touch()
            stack.enter_context(refusals.recording_in(str(self._record or "")))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.report(error)
        finally:
            self._record = None
            self._stack.close()

    def report(self, failure: BaseException | None = None) -> None:
        """Raise for the calls not yet reported, or add them to the `failure` that the test has."""
        if self._record is None:
            return
        calls = self._record.read_text(encoding="utf-8").splitlines()[self._reported :]
        self._reported += len(calls)
        if not calls:
            return
        listed = ", ".join(
            call if times == 1 else f"{call} ({times} times)"
            for call, times in Counter(calls).items()
        )
        message = f"the test tried to call {listed}, which is not on loopback. {refusals.ADVICE}"
        if failure is None:
            raise AssertionError(message)
        if refusals.ADVICE not in str(failure):
            failure.add_note(message)
