from types import SimpleNamespace

import pytest

from stepwell.runtime.transactions.orm import idle_clock


@pytest.mark.parametrize(
    ("begins", "ends", "next_begins", "fails", "seconds"),
    [(0, 0.25, 0.25, 0.5, 0.5), (0, 100, 100, 100, 1), (0, 0, 0, 100, 1), (0, 0, 60, 60, 60)],
    ids=["a late reply", "after a long statement", "in a long statement", "a long pause"],
)
def test_idle_time_allows_for_lag_but_not_for_statements(
    monkeypatch, begins, ends, next_begins, fails, seconds
):
    times = iter([0, begins, ends, next_begins, fails])
    monkeypatch.setattr(idle_clock, "time", SimpleNamespace(monotonic=lambda: next(times)))
    clock = idle_clock.IdleClock()
    clock.statement_begins()
    clock.statement_ends()
    clock.statement_begins()

    assert clock.seconds == seconds
