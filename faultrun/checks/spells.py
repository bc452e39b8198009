"""What must hold while the database is read-only or blocked, and afterwards."""

from collections.abc import Iterator

from faultrun.evidence import Evidence
from faultrun.faults import SPELLS
from faultrun.sizes import RECOVER_WITHIN

BUDGET = 30
"""The sessions that bear a node's name: the manual's 35, less the 5 for client calls."""


def connection_budget(seen: Evidence) -> Iterator[str]:
    for fault in seen.faults:
        if fault.kind == "blocked_server" and not fault.sessions:
            yield "no node was seen to wait for the blocked server"
        for node, count in fault.sessions.items():
            if count > BUDGET:
                yield f"{node} had {count} sessions on the blocked server, for {BUDGET} allowed"


def recovery(seen: Evidence) -> Iterator[str]:
    for fault in seen.faults:
        if fault.kind in SPELLS and not fault.recovered:
            yield f"{RECOVER_WITHIN} s after a {fault}, not every node had taken a new job"
