"""The rule by which two jobs count as one."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.jobs.states import STATES, UNSTARTED, State

MAX_KEY_LENGTH = 4096


@dataclass(frozen=True)
class Unique:
    """Makes a job a duplicate while another job holds the same key.

    Attributes:
        key: An explicit key, which is shared by all workers. By default the key is the worker's
            name and the job's arguments.
        args: The names of the arguments that make up the key; all by default.
        period: The key is held for this long at most, from when its job was enqueued.
        states: The states in which a job holds its key. By default a job holds it until the job
            ends. With a `period`, a completed job holds it too. When debouncing or throttling, a
            job holds it until the job starts. A newer job that has taken the key keeps it even
            if the older job is retried, and then both jobs run.
        on_conflict: `ignore` drops the new job. `debounce` gives the waiting job the new one's
            arguments and run time, and `throttle` only its arguments. Neither changes a job of
            another worker.
    """

    key: str | None = None
    _: KW_ONLY
    args: Collection[str] | None = None
    period: checks.Duration | None = None
    states: Collection[State] | None = None
    on_conflict: Literal["ignore", "debounce", "throttle"] = "ignore"

    def __post_init__(self) -> None:
        self.to_json()

    def to_json(self) -> dict[str, Any]:
        """Return the rule as the database reads it. Raises `InvalidInput` if it is invalid."""
        conflict = checks.one_of(
            "on_conflict", self.on_conflict, ("ignore", "debounce", "throttle")
        )
        rule: dict[str, Any] = {"on_conflict": conflict, "states": sorted(set(self._states()))}
        if self.key is not None and self.args is not None:
            raise InvalidInput("Unique takes key or args, not both")
        if self.key is not None:
            rule["key"] = checks.name("a unique key", self.key, MAX_KEY_LENGTH)
        if self.args is not None:
            rule["args"] = checks.names("Unique's args", self.args)
        if self.period is not None:
            rule["period"] = checks.seconds("Unique's period", self.period, zero=False)
        return rule

    def _states(self) -> Collection[str]:
        if self.states is not None:
            given = checks.names("Unique's states", self.states)
            if not given:
                raise InvalidInput("Unique's states is empty, so no job would hold the key")
            return [checks.one_of("state", state, STATES) for state in given]
        if self.on_conflict != "ignore":
            return UNSTARTED
        return (*UNSTARTED, "executing", *(() if self.period is None else ("completed",)))
