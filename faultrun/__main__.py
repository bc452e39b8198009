"""Run jobs and agents on three nodes under faults, then check each of stepwell's promises."""

import argparse
import asyncio
import logging
import pickle
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Coroutine
from pathlib import Path

from faultrun import report
from faultrun.checks import CHECKS
from faultrun.conductor import conduct
from faultrun.evidence import Evidence
from faultrun.sabotage import SABOTAGES
from faultrun.sizes import SIZES


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m faultrun", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="chooses the work and the faults")
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument(
        "--sabotage",
        choices=SABOTAGES,
        nargs="+",
        default=[],
        help="break these, to see the checker fail",
    )
    parser.add_argument("--logs", type=Path, help="keep the logs in this folder, whatever happens")
    arguments = parser.parse_args()

    began = time.monotonic()
    logs = arguments.logs or Path(tempfile.mkdtemp(prefix="stepwell-faultrun-logs-"))
    logs.mkdir(parents=True, exist_ok=True)
    print(f"Seed {arguments.seed}, with logs in {logs}", flush=True)
    logging.basicConfig(filename=logs / "run.log", format="%(asctime)s %(message)s", level="INFO")
    run = conduct(SIZES[arguments.size], arguments.seed, arguments.sabotage, logs)
    try:
        seen = asyncio.run(_until_signalled(run))
    except asyncio.CancelledError:
        print("Interrupted")
        if not arguments.logs:
            shutil.rmtree(logs)
        return 130
    (logs / "evidence.pickle").write_bytes(pickle.dumps(seen))
    violations = {promise: list(check(seen)) for promise, check in CHECKS.items()}
    print("", *report.describe(seen), "", *report.verdict(violations), sep="\n")
    failed = any(violations.values())
    print(f"\n{'Failed' if failed else 'Passed'} in {time.monotonic() - began:.0f} s")
    if not (failed or arguments.logs):
        shutil.rmtree(logs)
    return failed


async def _until_signalled(run: Coroutine[None, None, Evidence]) -> Evidence:
    """Only the first signal counts, so that no second one cuts the clearing up short."""
    task = asyncio.create_task(run)
    for number in (signal.SIGINT, signal.SIGTERM):
        task.get_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    return await task


if __name__ == "__main__":
    sys.exit(main())
