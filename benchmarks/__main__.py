"""Run stepwell beside its peers, and print the medians and the targets."""

import argparse
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks.catalog import CHOICES, SYSTEMS, WORKLOADS, Workload
from benchmarks.environments import CHECKOUT, Environments
from benchmarks.launch import launch
from benchmarks.machine import describe_commit, describe_hardware
from benchmarks.report import render
from benchmarks.server import describe_server, private_server


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the server is removed.
    environments = Environments()
    out = arguments.out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    trials: list[dict[str, Any]] = []
    with private_server() as url:
        results = {
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "commit": describe_commit(),
            "repeat": arguments.repeat,
            "scale": arguments.scale,
            "hardware": describe_hardware(),
            "server": describe_server(url),
            "versions": environments.versions(),
            "trials": trials,
        }
        for workload, system in schedule(arguments):
            began = time.monotonic()
            trial = launch(environments.python_for(system), url, workload, system, arguments.scale)
            trials.append(trial)
            out.write_text(json.dumps(results, indent=1) + "\n")
            outcome = trial.get("error") or f"done in {time.monotonic() - began:.1f} s"
            print(f"{workload.name}, {system}: {outcome}", file=sys.stderr)
    print(render(results))
    if any("curve" in trial.get("figures", {}) for trial in trials):
        subprocess.check_call([environments.peers, "-m", "benchmarks.plot", out], cwd=CHECKOUT)
    return any("error" in trial for trial in trials)


def schedule(arguments: argparse.Namespace) -> Iterator[tuple[Workload, str]]:
    """Systems alternate within a workload, so that a slow spell falls on all of them."""
    for workload in WORKLOADS:
        if any(workload in CHOICES[name] for name in arguments.only):
            systems = [system for system in workload.systems if system in arguments.systems]
            yield from ((workload, system) for system in systems * arguments.repeat)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", type=some_of(CHOICES), default="default", help=", ".join(CHOICES))
    add("--systems", type=some_of(SYSTEMS), default=SYSTEMS, help=", ".join(SYSTEMS))
    add("--repeat", type=int, default=3, help="trials of each system in each workload")
    add("--scale", type=float, default=1.0, help="multiplies counts and durations")
    add("--out", type=Path, default=CHECKOUT / "benchmarks" / "results.json", help="raw results")
    arguments = parser.parse_args()
    if arguments.repeat < 1 or not arguments.scale > 0:
        parser.error("--repeat and --scale must be above 0")
    if not any(schedule(arguments)):
        parser.error("none of those systems runs any of those workloads")
    return arguments


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def split(text: str) -> list[str]:
        for name in (names := text.split(",")):
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return split


if __name__ == "__main__":
    sys.exit(main())
