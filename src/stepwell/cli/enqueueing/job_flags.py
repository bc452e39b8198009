"""A job's options as flags. `--at` is not among them, since a schedule's job cannot have it."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from stepwell.cli.strict_json import object_argument


@dataclass(frozen=True)
class JobFlags:
    queue: Annotated[str | None, Option(metavar="NAME", help="The queue to put it in.")] = None
    priority: Annotated[int | None, Option(metavar="N", help="0 runs first, 9 last.")] = None
    delay: Annotated[
        str | None, Option(metavar="DURATION", help="Start after 90s, 5m, 2h, 1d...")
    ] = None
    max_attempts: Annotated[int | None, Option(metavar="N", help="How many may fail.")] = None
    timeout: Annotated[str | None, Option(metavar="DURATION", help="For each attempt.")] = None
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="NAME", help="To find it by. Repeatable.")
    ] = None
    meta: Annotated[str | None, Option(metavar="JSON", help="An object for middleware.")] = None
    follow_up: Annotated[
        str | None, Option(metavar="WORKER", help="Runs if it is cancelled or discarded.")
    ] = None
    trace: Annotated[str | None, Option(metavar="MODE", help="link or continue.")] = None
    partition: Annotated[
        str | None, Option(metavar="KEY", help="Whose share of the queue's limits it uses.")
    ] = None
    weight: Annotated[int | None, Option(metavar="N", help="Its cost in a rate limit.")] = None
    sequence: Annotated[
        str | None, Option(metavar="KEY", help="Run after the earlier jobs with this key.")
    ] = None
    sequence_failure: Annotated[str | None, Option(metavar="MODE", help="continue or halt.")] = None
    unique: Annotated[bool, Option("--unique", help="Unique by worker and arguments.")] = False
    unique_key: Annotated[str | None, Option(metavar="KEY", help="Unique by this key.")] = None
    unique_arg: Annotated[
        list[str] | None, Option(metavar="NAME", help="Unique by this argument. Repeatable.")
    ] = None
    unique_period: Annotated[
        str | None, Option(metavar="DURATION", help="Unique for this long at most.")
    ] = None
    unique_state: Annotated[
        list[str] | None, Option(metavar="STATE", help="Unique while in this state. Repeatable.")
    ] = None
    on_conflict: Annotated[
        str | None, Option(metavar="MODE", help="ignore, debounce or throttle.")
    ] = None

    def options(self) -> dict[str, Any]:
        """Returns the options in the form that a line of a file would give them."""
        rule = {
            "key": self.unique_key,
            "args": self.unique_arg or None,
            "period": self.unique_period,
            "states": self.unique_state or None,
            "on_conflict": self.on_conflict,
        }
        is_unique = self.unique or any(part is not None for part in rule.values())
        return {
            "queue": self.queue,
            "priority": self.priority,
            "delay": self.delay,
            "max_attempts": self.max_attempts,
            "timeout": self.timeout,
            "tags": self.tags or None,
            "meta": None if self.meta is None else object_argument("--meta", self.meta),
            "follow_up": self.follow_up,
            "trace": self.trace,
            "partition": self.partition,
            "weight": self.weight,
            "sequence": self.sequence,
            "sequence_failure": self.sequence_failure,
            "unique": rule if is_unique else None,
        }
