"""The `Resource` that `@app.resource` gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar, cast

from stepwell.runtime.resources.source import Source, overriding

T = TypeVar("T")
V = TypeVar("V")


class Resource(Generic[T]):
    """Something that each process opens before its first job, and closes after its last."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self._source = source

    def __repr__(self) -> str:
        return f"<Resource {self.name}>"

    def get(self) -> T:
        """Return the open value, or raise `ResourceError`. Safe in any thread, and never waits."""
        return cast("T", self._source.value())

    @contextmanager
    def override(self, value: V) -> Iterator[V]:
        """Have `get` return `value` during the block, in every thread and task.

        Meanwhile the resource is not opened. An isolated worker gets a pickled copy of the value.
        """
        with overriding(self._source.overrides, value):
            yield value
