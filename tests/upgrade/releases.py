"""The released commits, and processes that run one version of stepwell."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import stepwell
from tests.support.nodes import ROOT

RELEASED = ["0ecf4e4"]


class Version:
    """Runs `-m MODULE ...` or `FILE ...`, in a process that checks which stepwell it imported."""

    def __init__(self, source):
        self.source = source

    def command(self, *arguments):
        launch = [sys.executable, "-m", "tests.upgrade.programs.launch"]
        return [*launch, *map(str, [self.source, *arguments])]

    def environment(self, url, **variables):
        # A session's fixtures run before the one that hides a developer's own settings.
        outside = ("STEPWELL_", "OPENAI_", "ANTHROPIC_", "OTEL_")
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(outside)},
            "PYTHONPATH": os.pathsep.join([str(self.source), str(ROOT)]),
            "DATABASE_URL": url,
            **{name: str(value) for name, value in variables.items()},
        }

    def run(self, url, *arguments, status=0, **variables):
        """Its output."""
        done = subprocess.run(
            self.command(*arguments),
            env=self.environment(url, **variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def stepwell(self, url, *arguments, status=0):
        return self.run(url, "-m", "stepwell", *arguments, status=status)


class Release(Version):
    def __init__(self, commit, folder):
        git = ["git", "-C", ROOT, "archive", commit, "src", "examples"]
        archive = subprocess.run(git, capture_output=True)
        if archive.returncode != 0:
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(
                f"this checkout's history lacks the released commit {commit}: fetch it with"
                f' "git fetch --unshallow" ({archive.stderr.decode().strip()})'
            )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        super().__init__(folder / "src")
        self.examples = folder / "examples"


TODAY = Version(Path(stepwell.__file__).parents[1])
