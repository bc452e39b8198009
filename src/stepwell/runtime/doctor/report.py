"""The result of a check, and its findings."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    problem: str
    advice: str


@dataclass(frozen=True)
class Check:
    name: str
    summary: str
    findings: list[Finding] = field(default_factory=list)
    unseen: str | None = None
    """What the check could not see, and how to let it. With no finding, its verdict is unknown."""
