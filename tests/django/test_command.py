"""`manage.py stepwell`."""

import json

import pytest

from tests.support.waiting import until_sync


def test_commands_use_the_projects_app_and_keep_their_help_and_exit_codes(project):
    project.env["STEPWELL_DATABASE_URL"] = "postgresql://%2Fno%2Fsuch%2Ffolder/other"
    shown = project.run("""
        import sys
        from django.core.management import CommandError, call_command, execute_from_command_line

        def manage(*words):
            try:
                execute_from_command_line(["manage.py", *words])
            except SystemExit as end:
                return end.code

        assert manage("stepwell", "jobs") == 1
        manage("migrate", "-v0")
        assert not manage("help", "stepwell")
        assert not manage("stepwell", "worker", "--help")
        assert not manage("stepwell", "enqueue", "write", '{"text": "a"}', "--settings", "settings")
        assert manage("stepwell", "enqueue", "write", '{"txt": "a"}', "--settings=settings") == 2
        assert manage("stepwell", "jobs", "show", "404") == 3
        assert manage("stepwell", "jobs", "--wrong") == 2
        assert not manage("stepwell", "-v0", "migrate", "--traceback", "--skip-checks", "-v", "2")
        call_command("stepwell", "--skip-checks", "jobs", "--no-color", verbosity=0)
        call_command("stepwell", "jobs", skip_checks=True, traceback=True)
        with open("jobs.json", "w") as file:
            call_command("stepwell", "jobs", "list", "--json", stdout=file)
        try:
            call_command("stepwell", "jobs", "show", "404")
        except CommandError as error:
            print("call_command failed with", error.returncode)
    """)
    assert 'has not been set up: run "manage.py migrate"' in shown
    assert "Usage: manage.py stepwell [OPTIONS] COMMAND" in shown
    assert "Usage: manage.py stepwell worker [OPTIONS] [MODULE:APP]" in shown
    assert 'see "manage.py stepwell jobs list --help"' in shown
    assert 'schema "stepwell" is up to date' in shown
    assert "call_command failed with 3" in shown
    [job] = json.loads((project.folder / "jobs.json").read_text())
    assert (job["worker"], job["args"]) == ("write", {"text": "a"})


@pytest.mark.slow
def test_child_processes_set_django_up_with_the_chosen_settings(project):
    project.add("other.py", "from settings import *\nFLAVOUR = 'other'")
    project.add(
        "shop/jobs.py",
        """
        @app.worker(isolate="process")
        def flavour(job: Job) -> None:
            from django.conf import settings
            Note.objects.create(text=settings.FLAVOUR)
        """,
    )
    project.run("""
        from django.core.management import call_command
        from shop.jobs import flavour, write_async
        call_command("migrate")
        flavour.enqueue_sync(), write_async.enqueue_sync("async")
    """)
    worker = project.start("stepwell", "worker", "--processes", "1", "--settings", "other")
    until_sync(lambda: project.sql.states() == {"completed": 2} or not worker.alive, timeout=90)
    worker.terminate()
    assert worker.wait() == 0, worker.log
    notes = project.sql.column("select text from public.shop_note order by 1")
    assert notes == ["async", "other"]
