"""The text of a streamed chunk, which holds its place and its time, and the lags read from it."""

import time
from statistics import fmean, quantiles

Arrivals = list[tuple[float, str]]
"""Each piece of text that a reader got, after the time at which it came."""


def stamped(index: int) -> str:
    # Every process of a machine has the same monotonic clock.
    return f"{index}@{time.monotonic():.4f} "


def lags(arrivals: Arrivals, chunks: int) -> list[float]:
    """Each chunk's milliseconds from server to reader. Raises unless all came once, in order."""
    indexes, found, rest = [], [], ""
    for arrived, text in arrivals:
        *whole, rest = (rest + text).split(" ")
        for chunk in whole:
            index, sent = chunk.split("@")
            indexes.append(int(index))
            found.append(1000 * (arrived - float(sent)))
    if rest or indexes != list(range(chunks)):
        raise RuntimeError(f"a reader did not get {chunks} chunks once and in order: {indexes}")
    return found


def summary(streams: list[list[float]]) -> dict[str, float]:
    every = [lag for stream in streams for lag in stream]
    twentieths = quantiles(every, n=20, method="inclusive")
    tenth = max(1, len(streams[0]) // 10)
    return {
        "lag_p50_ms": twentieths[9],
        "lag_p95_ms": twentieths[18],
        "lag_mean_ms": fmean(every),
        "first_lag_ms": fmean(lag for stream in streams for lag in stream[:tenth]),
        "last_lag_ms": fmean(lag for stream in streams for lag in stream[-tenth:]),
    }
