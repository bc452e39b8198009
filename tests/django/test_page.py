"""docs/django.md, followed in an empty folder."""

import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.manual.pages import DOCS, samples
from tests.manual.test_walkthroughs import prints, second_terminal
from tests.support.waiting import until_sync


@pytest.mark.slow
def test_a_new_project_gets_a_running_tested_job(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "200")
    server = conninfo_to_dict(url)
    database = server.pop("dbname")
    for name, value in server.items():
        monkeypatch.setenv(f"PG{name.upper()}", value)

    with ExitStack() as node:
        for sample in samples(DOCS / "django.md", "python", "console", "sh"):
            if sample.language == "python":
                path, appended = re.match(r"# ([\w/.]+)(, at its end)?", sample.code).groups()
                with Path(path).open("a" if appended else "w") as file:
                    file.write(sample.code.replace('"NAME": "mysite"', f'"NAME": "{database}"'))
            elif sample.language == "sh":
                node.enter_context(second_terminal(sample.code))
            else:
                type_in(sample.code)
        assert prints("python manage.py check", "System check identified no issues...")


def type_in(session):
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        if "stepwell jobs" in command:  # The node may not have got there yet.
            until_sync(lambda: prints(command, expected), timeout=90)  # noqa: B023
        else:
            assert prints(command, expected), command
