"""Django can be set up only once in a process, so these tests run a project in child processes."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import stepwell
from tests.support.nodes import NodeProcess
from tests.support.sql import Sql

collect_ignore = ["project"]


class Project:
    """A copy of `project/`, whose real database is the test's own and has not been migrated."""

    def __init__(self, folder, sql):
        self.folder = shutil.copytree(Path(__file__).with_name("project"), folder)
        self.sql = sql
        source = str(Path(stepwell.__file__).parents[1])
        self.env = os.environ | {"PROJECT_DATABASE": sql.url, "PYTHONPATH": source}
        self.started = []

    def add(self, path, text):
        """Append to a file, which need not exist."""
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / path).open("a") as file:
            file.write(textwrap.dedent(text) + "\n")

    def python(self, *words, status=0):
        """Returns all that the process printed."""
        done = subprocess.run(
            [sys.executable, *words],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def manage(self, *words, status=0):
        return self.python("manage.py", *words, status=status)

    def run(self, code, status=0):
        """Run a script after `django.setup()`."""
        set_up = "import django, os; os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'"
        return self.python(
            "-c", f"{set_up}; django.setup()\n{textwrap.dedent(code)}", status=status
        )

    def start(self, *words):
        """Start `manage.py`, from another folder. It is killed when the test ends."""
        command = [sys.executable, str(self.folder / "manage.py"), *words]
        log = self.folder.with_name(f"process{len(self.started)}.log")
        self.started.append(NodeProcess(command, self.env, log, self.sql))
        return self.started[-1]


@pytest.fixture
def project(tmp_path, url):
    with Sql(url, "stepwell") as sql:
        project = Project(tmp_path / "project", sql)
        yield project
        for process in project.started:
            process.kill()
