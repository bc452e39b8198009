"""Adds up the failing jobs for the Overview's lists."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from stepwell.web.reads.failing import FailingGroup

_LATELY = timedelta(hours=1)


@dataclass
class Total:
    filter: dict[str, str]
    """The fields that the groups share, as a job filter names them."""
    groups: list[FailingGroup]

    def __post_init__(self) -> None:
        self.retrying = sum(group.retrying for group in self.groups)
        self.discarded = sum(group.discarded for group in self.groups)
        self.jobs = self.retrying + self.discarded
        self.last_failed_at = max(group.last_failed_at for group in self.groups)
        self.newest_job = max(group.newest_job for group in self.groups)


def totals(groups: Iterable[FailingGroup], *fields: str) -> list[Total]:
    """The largest come first, but last week's dead letters must not bury what fails now."""
    alike = defaultdict(list)
    for group in groups:
        alike[tuple(getattr(group, field) for field in fields)].append(group)
    found = [Total(dict(zip(fields, key, strict=True)), alike[key]) for key in sorted(alike)]
    lately = datetime.now(UTC) - _LATELY
    return sorted(found, key=lambda total: (total.last_failed_at < lately, -total.jobs))
