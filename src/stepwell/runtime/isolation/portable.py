"""Carrying users' values and errors to another process, as faithfully as pickle allows."""

import pickle
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from tblib import Traceback

_MOST_FRAMES = 100
_MOST_CAUSES = 10


@dataclass(frozen=True)
class Portable:
    """A value that cannot be carried arrives as text, and an error as one of the same name."""

    pickled: bytes | None
    text: str
    error_type: str = ""
    traceback: str = ""
    frames: Traceback | None = None
    """What an error tracker needs of the traceback, without the variables."""
    cause: "Portable | None" = None
    context: "Portable | None" = None

    @classmethod
    def of_value(cls, value: object) -> Self:
        try:
            return cls(pickle.dumps(value), f"<{type(value).__name__}>")
        except Exception:
            return cls(None, repr(value))

    @classmethod
    def of_error(cls, error: BaseException, causes: int = _MOST_CAUSES) -> Self:
        name = type(error).__name__
        try:
            report = traceback.TracebackException.from_exception(error)
        except Exception:
            return cls(None, "it cannot be described", name)
        cause = context = None
        if causes and error.__cause__ is not None:
            cause = cls.of_error(error.__cause__, causes - 1)
        elif causes and error.__context__ is not None and not error.__suppress_context__:
            context = cls.of_error(error.__context__, causes - 1)
        text = "".join(report.format())
        return cls(_pickled_error(error), str(report), name, text, _frames(error), cause, context)

    def value(self) -> Any:
        if self.pickled is not None:
            with suppress(Exception):
                return pickle.loads(self.pickled)
        return self.text

    def error(self) -> BaseException:
        found = self.value()
        error = found if isinstance(found, BaseException) else self._stand_in()
        for name, earlier in (("__cause__", self.cause), ("__context__", self.context)):
            if earlier is not None:
                BaseException.__setattr__(error, name, earlier.error())  # Its class may be frozen.
        return error.with_traceback(self.frames.as_traceback() if self.frames else None)

    def _stand_in(self) -> Exception:
        error: Exception = type(self.error_type, (Exception,), {})(self.text)
        return error


def _frames(error: BaseException) -> Traceback | None:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return Traceback(entries[-_MOST_FRAMES:][0]) if entries else None


class _Rebuilt:
    """Pickles an error without its constructor, which may take other arguments than `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self._error), self._error.args, vars(self._error))


def _rebuild(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind, *args)
    BaseException.__setattr__(error, "args", args)
    vars(error).update(attributes)
    return error


def _pickled_error(error: BaseException) -> bytes | None:
    for form in (error, _Rebuilt(error)):
        with suppress(Exception):
            pickled = pickle.dumps(form)
            if str(pickle.loads(pickled)) == str(error):
                return pickled
    return None
