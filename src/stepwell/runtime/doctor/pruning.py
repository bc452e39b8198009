"""Whether expired history can be pruned."""

from stepwell.queue.storage.history import HistoryReader
from stepwell.runtime.doctor.report import Check, Finding
from stepwell.runtime.wording import rough

LATE_SECONDS = 300


def history(overdue: float, readers: list[HistoryReader], published_without_key: bool) -> Check:
    if published_without_key:
        finding = Finding(
            "history has no primary key yet, so a subscriber cannot apply its deletes",
            "run a node whose role owns the tables, and copy the schema once it has built the key",
        )
        return Check("history", "it is published", [finding])
    if not overdue:
        return Check("history", "no expired partition is left")
    findings = [
        _finding(reader)
        for reader in readers
        if overdue >= LATE_SECONDS and (reader.seconds is None or reader.seconds >= LATE_SECONDS)
    ]
    return Check("history", f"the oldest partition expired {rough(overdue)} ago", findings)


def _finding(reader: HistoryReader) -> Finding:
    application = f' of "{reader.application}"' if reader.application else ""
    return Finding(
        f"a transaction (pid {reader.pid}){application} keeps expired history from being dropped",
        f"let it commit, or end it: select pg_terminate_backend({reader.pid})",
    )
