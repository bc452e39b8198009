"""Carrying users' values and errors to another process, as faithfully as pickle allows."""

import pickle
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self


class RemoteTraceback(Exception):
    """The traceback that an error had in the process that raised it."""


@dataclass(frozen=True)
class Portable:
    """A value that cannot be carried arrives as text, and an error as one of the same name."""

    pickled: bytes | None
    text: str
    error_type: str = ""
    traceback: str = ""

    @classmethod
    def of_value(cls, value: object) -> Self:
        try:
            return cls(pickle.dumps(value), f"<{type(value).__name__}>")
        except Exception:
            return cls(None, repr(value))

    @classmethod
    def of_error(cls, error: BaseException) -> Self:
        name = type(error).__name__
        try:
            report = traceback.TracebackException.from_exception(error)
        except Exception:
            return cls(None, "it cannot be described", name)
        return cls(_pickled_error(error), str(report), name, "".join(report.format()))

    def value(self) -> Any:
        if self.pickled is not None:
            with suppress(Exception):
                return pickle.loads(self.pickled)
        return self.text

    def error(self) -> BaseException:
        found = self.value()
        error = found if isinstance(found, BaseException) else self._stand_in()
        if self.traceback:
            cause = RemoteTraceback(f"\n{self.traceback.rstrip()}")
            BaseException.__setattr__(error, "__cause__", cause)  # Its class may be frozen.
        return error

    def _stand_in(self) -> Exception:
        error: Exception = type(self.error_type, (Exception,), {})(self.text)
        return error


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
