"""Running one trial in a process of its own. A failure is a result like any other."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.catalog import Workload
from benchmarks.environments import CHECKOUT, NotInstalled, variables_for
from benchmarks.server import fresh_database

# No variable of the caller's may tune a system, or send its telemetry anywhere.
INHERITED = ("PATH", "HOME", "TMPDIR", "LANG")


def launch(python: Path, url: str, workload: Workload, system: str, scale: float) -> dict[str, Any]:
    options = workload.options(system, scale)
    trial = {"workload": workload.name, "system": system, "options": options}
    timeout = workload.timeout * max(1, scale)
    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    try:
        variables = inherited | variables_for(system)
    except NotInstalled as error:
        return trial | {"error": str(error), "log": ""}
    with fresh_database(url) as database:
        order = trial | database | {"function": workload.function, "delay": workload.delay}
        try:
            process = subprocess.run(
                [python, "-m", "benchmarks.trial", json.dumps(order)],
                cwd=CHECKOUT,
                env=variables,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired as expired:
            log = (expired.stderr or b"").decode(errors="replace")
            return trial | {"error": f"not done after {timeout:g} s", "log": log[-8000:]}
    trial["log"] = process.stderr[-8000:]
    if process.returncode != 0:
        return trial | {"error": last_error(process.stderr) or f"status {process.returncode}"}
    return trial | {"figures": json.loads(process.stdout.splitlines()[-1])}


def last_error(log: str) -> str:
    """What follows the last frame of the last traceback, on one line."""
    lines = [line.lstrip(" |+-") for line in log.splitlines()]
    frames = [n for n, line in enumerate(lines) if line.startswith('File "')]
    return " ".join(filter(None, lines[frames[-1] + 2 :] if frames else lines[-1:])).strip("^~ ")
