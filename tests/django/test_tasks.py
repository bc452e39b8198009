import json
import signal
import sys

import pytest

from tests.manual.pages import DOCS, samples
from tests.support.waiting import until_sync

# By the version of Python, so that where Django 6 belongs, a missing one fails these tests.
HAS_DJANGO_6 = sys.version_info >= (3, 12)
on_django_6 = pytest.mark.skipif(not HAS_DJANGO_6, reason="Django 6 needs Python 3.12")

ALIASES = """
    OURS = {"BACKEND": "stepwell.django.Backend"}
    TASKS = {
        "default": OURS | {"QUEUES": ["default", "mail", "single"]},
        "patient": OURS | {"OPTIONS": {"max_attempts": 2}},
        "hasty": OURS | {"OPTIONS": {"timeout": 0.5}},
        "open": OURS | {"QUEUES": []},
    }
    STEPWELL["queues"] = {"single": 1}
"""
MIGRATE = "from django.core.management import call_command; call_command('migrate', verbosity=0)\n"


@pytest.mark.skipif(HAS_DJANGO_6, reason="this Python has Django 6")
def test_an_older_django_is_told_what_the_backend_needs(project):
    project.add("settings.py", ALIASES)
    assert "needs Django 6, but this is 5.2" in project.run("", status=1)


@on_django_6
@pytest.mark.slow
def test_the_backend_keeps_djangos_contract(project):
    project.add("settings.py", ALIASES)
    printed = project.run(MIGRATE + "import unittest; unittest.main('cases.tasks')")
    cases = (project.folder / "cases/tasks.py").read_text().count("    def test_")
    assert f"Ran {cases} tests" in printed


@on_django_6
@pytest.mark.slow
def test_the_command_runs_the_manuals_tasks_and_one_whose_node_died(project):
    files = dict(
        sample.code.removeprefix("# ").split("\n", 1)
        for sample in samples(DOCS / "django-tasks.md", "python")
    )
    shell = files.pop("manage.py shell")
    for name, code in files.items():
        project.add(name, code)
    project.add(
        "settings.py",
        """
        TASKS["hasty"] = TASKS["patient"]
        INSTALLED_APPS += ["django.contrib.auth", "django.contrib.contenttypes"]
        EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"
        """,
    )
    project.add("in_no_app.py", "from django.tasks import task\n@task\ndef far(): return 'found'")
    enqueue = (
        "import in_no_app, shop.teams\n"
        "others = [shop.teams.add_team.enqueue('red'), in_no_app.far.enqueue()]\n"
        "others.append(shop.tasks.kill_the_first_node.enqueue())\n"
        "print([each.id for each in (result, *others)])"
    )
    *_, status, ids = project.run(MIGRATE + shell + enqueue).splitlines()
    assert status == "READY"

    first = project.start("stepwell", "worker")
    assert first.wait(60) == -signal.SIGKILL, first.log
    project.sql("delete from leader; delete from nodes")  # As when its lease has run out.
    second = project.start("stepwell", "worker")
    until_sync(lambda: not project.sql("select 1 from live_jobs where worker like 'task:%'"), 90)

    read = f"""
        import json
        from django.tasks import default_task_backend
        results = [default_task_backend.get_result(each) for each in {ids}]
        nodes = [int(each.split(":")[1]) for each in results[-1].worker_ids]
        errors = [error.exception_class.__name__ for error in results[-1].errors]
        print(json.dumps([[each.return_value for each in results], nodes, errors]))
    """
    values, nodes, errors = json.loads(project.run(read).splitlines()[-1])
    (team,) = project.sql("select id from public.auth_group")
    assert values == ["ann@example.com", team[0], "found", second.pid]
    assert (nodes, errors) == ([first.pid, second.pid], ["ClaimLost"])
    assert "Ran 1 test" in project.manage("test", "shop.test_tasks")
