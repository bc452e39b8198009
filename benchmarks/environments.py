"""Two cached virtual environments on one interpreter: the peers', and stepwell's.

Restate's server is cached beside them, once a trial needs it.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
REQUIREMENTS = CHECKOUT / "benchmarks" / "requirements.txt"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepwell-benchmarks"
PYTHON = "3.13"
RESTATE = "1.8.1"


class NotInstalled(Exception):
    """A system cannot run on this machine. The others still can."""


class Environments:
    def __init__(self) -> None:
        interpreter = find_interpreter()
        self.peers = install("peers", interpreter, ["-r", REQUIREMENTS], [REQUIREMENTS])
        self.stepwell = install(
            "stepwell",
            interpreter,
            ["-e", CHECKOUT, "psutil", "uvloop", "-c", REQUIREMENTS],
            [REQUIREMENTS, CHECKOUT / "pyproject.toml"],
        )

    def python_for(self, system: str) -> Path:
        return self.stepwell if system == "stepwell" else self.peers

    def versions(self) -> dict[str, object]:
        python = subprocess.check_output([self.peers, "--version"], text=True).strip()
        return {
            "python": python,
            "peers": listing(self.peers),
            "stepwell": listing(self.stepwell),
            "restate_server": RESTATE,
        }


def find_interpreter() -> str:
    """An installed interpreter if there is one, or else a version for uv to download."""
    # uv sees only the versions of pyenv that are active, unless their folders are on the path.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*map(str, pyenv.glob(f"versions/{PYTHON}.*/bin")), os.environ["PATH"]]
    found = subprocess.run(
        ["uv", "python", "find", "--system", "--no-project", PYTHON],
        env=os.environ | {"PATH": os.pathsep.join(folders)},
        capture_output=True,
        text=True,
    )
    return found.stdout.strip() or PYTHON


def install(name: str, interpreter: str, packages: list[str | Path], inputs: list[Path]) -> Path:
    folder = CACHE / name
    python, stamp = folder / "bin" / "python", folder / "installed-from"
    recipe = "\n".join([interpreter, *map(str, packages), *(path.read_text() for path in inputs)])
    if not (python.exists() and stamp.exists() and stamp.read_text() == recipe):
        print(f"Installing {folder}", file=sys.stderr)
        subprocess.check_call(["uv", "venv", "-q", "--clear", "--python", interpreter, folder])
        subprocess.check_call(["uv", "pip", "install", "-q", "--python", python, *packages])
        stamp.write_text(recipe)
    return python


def variables_for(system: str) -> dict[str, str]:
    return {"BENCHMARK_SERVER": str(install_restate())} if system == "restate" else {}


def install_restate() -> Path:
    """Returns the server's own binary, so that no wrapper stands between it and a signal."""
    folder = CACHE / f"restate-{RESTATE}"
    stamp = folder / "installed"
    if not stamp.exists():
        if shutil.which("npm") is None:
            raise NotInstalled(
                "Restate's server comes from npm: install npm, or leave restate out of --systems"
            )
        print(f"Installing {folder}", file=sys.stderr)
        # A dependency's install script would report the install, and an audit would too.
        quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        package = f"@restatedev/restate-server@{RESTATE}"
        command = ["npm", "install", "--prefix", folder, "--no-package-lock", *quiet, package]
        if (npm := subprocess.run(command, capture_output=True, text=True)).returncode != 0:
            raise NotInstalled(
                f"npm did not install {package}: {' '.join(npm.stderr.split()):.300}"
            )
    for binary in folder.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"):
        stamp.touch()
        return binary
    raise NotInstalled(f"npm installed no Restate server for this platform in {folder}")


def listing(python: Path) -> dict[str, str]:
    command = ["uv", "pip", "list", "-q", "--format=json", "--python", python]
    return {each["name"]: each["version"] for each in json.loads(subprocess.check_output(command))}
