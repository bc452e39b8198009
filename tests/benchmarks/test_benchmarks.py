"""What decides a benchmark's verdict. The trials themselves are too slow for the suite."""

import pytest

from benchmarks import environments
from benchmarks.catalog import CHOICES, RUNTIMES
from benchmarks.chunks import lags, summary
from benchmarks.launch import launch
from benchmarks.medians import Medians
from benchmarks.targets import other_ratios, targets


def test_a_chunk_lags_until_the_last_of_its_text_has_come():
    arrivals = [(2.0, "0@1.0 1@1.5 2@1"), (4.0, ".75 ")]
    assert lags(arrivals, 3) == [1000, 500, 2250]


@pytest.mark.parametrize("text", ["0@1 ", "0@1 0@1 1@1 ", "1@1 0@1 ", "0@1 1@1 2@"])
def test_a_chunk_that_is_lost_repeated_or_out_of_order_fails_the_trial(text):
    with pytest.raises(RuntimeError, match="once and in order"):
        lags([(2.0, text)], 2)


def test_the_tenths_are_those_of_each_stream():
    figures = summary([list(range(20)), list(range(100, 120))])
    assert (figures["first_lag_ms"], figures["last_lag_ms"]) == (50.5, 68.5)


def test_restate_has_a_ratio_of_its_own_and_is_not_the_best_peer():
    rates = dict.fromkeys(RUNTIMES, 100) | {"stepwell": 600, "restate": 1200}
    medians = Medians(
        [
            {"workload": "agent_steps", "system": system, "figures": {"steps_per_s": rate}}
            for system, rate in rates.items()
        ]
    )
    values = {target.label: target.value for target in targets(medians)}
    assert values["Agent steps/s / best peer on PostgreSQL"] == 6
    assert other_ratios(medians) == {"Agent steps/s / restate": 0.5}


def test_without_npm_a_trial_of_restate_is_an_error_that_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "CACHE", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    trial = launch(tmp_path / "python", "unused", *CHOICES["agent_steps"], "restate", 1)
    assert "install npm" in trial["error"]
