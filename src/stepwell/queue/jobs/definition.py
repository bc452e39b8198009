"""What is known of a worker without its code: its names, and the options that its jobs get."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal
from enum import Enum
from typing import Any, Self

from stepwell.queue import checks


@dataclass(frozen=True)
class Definition:
    """A worker as a node publishes it. `sql/workers.sql` applies it by the same rules.

    Attributes:
        options: The worker's options, as fields of a job's spec.
        names: All the worker's names, the current one first, if it has several.
        partition_default: The partition of a job that leaves out the argument `partition_by`.
        defaults: The `digest` of each parameter's plain default value, by name.
        shape: How to read arguments that were not validated, as `shapes.py` describes.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    names: Sequence[str] = ()
    encrypted: bool = False
    partition_by: str | None = None
    partition_default: str | None = None
    defaults: Mapping[str, str] = field(default_factory=dict)
    shape: Any = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read a definition, which a later release may have published with more fields."""
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value or name == "options"}

    def complete(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Return the spec of a job by name, with the options that its call did not give."""
        job = dict(spec)
        given = job.pop("given")
        job.update((key, value) for key, value in self.options.items() if key not in given)
        if "partition" not in given:
            self.set_partition(job)
        self.set_key(job)
        return job

    def reads_arguments(self, spec: Mapping[str, Any]) -> bool:
        """Whether the job's partition or its unique key may come from its arguments."""
        return self.partition_by is not None or "unique" in spec or "unique" in self.options

    def set_partition(self, spec: dict[str, Any]) -> None:
        if self.partition_by is not None:
            value = _key_args(spec).get(self.partition_by, self.partition_default)
            if value is not None:
                spec["partition"] = checks.name("partition", str(value))

    def set_key(self, spec: dict[str, Any]) -> None:
        """Add to a job's unique rule whatever its key needs to know of the worker."""
        if (rule := spec.get("unique")) is None:
            return
        more: dict[str, Any] = {"names": self.names and self._names_of(spec["worker"])}
        if "key" not in rule:
            more["shape"] = self.shape
            if self.defaults:
                more["omit"] = [
                    name
                    for name, value in _key_args(spec).items()
                    if name in self.defaults and self.defaults[name] == digest(value)
                ]
        if any(more.values()):
            spec["unique"] = rule | {key: value for key, value in more.items() if value}

    def _names_of(self, name: str) -> Sequence[str]:
        if name in self.names:
            return self.names
        prefixes = [each[:-1] for each in self.names if each.endswith("*")]
        matched = max((prefix for prefix in prefixes if name.startswith(prefix)), key=len)
        return [prefix + name.removeprefix(matched) for prefix in prefixes]


def digest(value: object) -> str | None:
    """Hash a JSON scalar or an empty container, as the SQL function `equal_to_defaults` does.

    Returns None for any other value.
    """
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        text = '"' + value
    elif isinstance(value, float):
        text = format(Decimal(repr(value + 0)), "f").removesuffix(".0")
    elif isinstance(value, int | None) or (isinstance(value, list | tuple | dict) and not value):
        text = json.dumps(value)
    else:
        return None
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _key_args(spec: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(spec.get("key_args", spec["args"])))
