"""What the project's settings and apps give the app."""

from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

pytestmark = pytest.mark.slow


def test_mistakes_are_named_and_a_package_of_jobs_is_found(project):
    project.add("settings.py", "INSTALLED_APPS += ['mail']\nDATABASES = {'default': {}}")
    project.add("settings.py", "DATABASES['default']['ENGINE'] = 'django.db.backends.sqlite3'")
    for package in ("mail", "mail/jobs", "mail/jobs/daily"):
        project.add(f"{package}/__init__.py", "")
    project.add("mail/jobs/daily/digest.py", "print('found the digest')")
    project.add("mail/jobs/test_digest.py", "raise AssertionError('a test was imported')")
    shown = project.run("""
        import importlib
        from django.core.management import call_command
        from django.test import override_settings
        from shop.jobs import write
        from stepwell.django import discovery, project

        def show_error(function, *arguments):
            try:
                function(*arguments)
            except Exception as error:
                print(f"{type(error).__name__}: {error}")

        show_error(call_command, "check")
        show_error(write.enqueue_sync, "a")
        for wrong in ({"QUEUES": {}}, {"url": ""}, {"database": "jobs"}, {"poll": 11}, []):
            with override_settings(STEPWELL=wrong):
                show_error(importlib.reload, project)
        open("mail/jobs/broken.py", "w").write("import no_such_module")
        importlib.invalidate_caches()
        show_error(discovery.import_jobs)
    """)
    for expected in (
        "found the digest",
        "(stepwell.E001) stepwell needs PostgreSQL",
        'ConfigError: stepwell needs PostgreSQL, but DATABASES["default"] has the ENGINE',
        'no key "QUEUES": did you mean "queues"?',
        'no key "url": the database comes from DATABASES',
        'STEPWELL["database"] must be a key of DATABASES: default',
        "ImproperlyConfigured: in STEPWELL, poll must be at most 10 seconds",
        "STEPWELL must be a dict, not list",
        "ModuleNotFoundError: No module named 'no_such_module'",
    ):
        assert expected in shown


@pytest.mark.superuser
def test_a_service_and_an_assumed_role_over_psycopg2(project):
    place = conninfo_to_dict(project.sql.url)
    login, owner = f"{place['dbname']}_login", f"{place['dbname']} owner"
    project.sql(f"""
        create role "{owner}"; create role {login} login noinherit in role "{owner}";
        grant create on database {place["dbname"]} to "{owner}";
        grant create on schema public to "{owner}"
    """)
    lines = [f"{key}={value}" for key, value in (place | {"user": login}).items()]
    project.add("services", "\n".join(["[shop]", *lines]))
    project.env["PGSERVICEFILE"] = "services"
    project.add(
        "settings.py",
        f"""
        import sys

        sys.modules["psycopg"], hidden = None, sys.modules["psycopg"]
        import django.db.backends.postgresql.base  # It takes psycopg 3 if it can import it.
        sys.modules["psycopg"] = hidden

        OPTIONS = dict(service="shop", assume_role="{owner}", sslmode="disable", isolation_level=1)
        DATABASES = dict(default=dict(ENGINE="django.db.backends.postgresql", OPTIONS=OPTIONS))
        """,
    )
    project.run(f"""
        import asyncio
        from django.core.management import call_command
        from django.db import connection, transaction
        from shop.jobs import write_atomically
        from stepwell.django import app

        @app.worker(max_attempts=1)
        def role(job) -> str:
            return job.transaction_sync().execute("select current_user").fetchone()[0]

        async def work():
            async with app.running():
                for _ in range(2):  # The second has a connection that has been reset.
                    ended = await app.jobs.wait((await role.enqueue()).id, timeout=60)
                    assert ended.result == "{owner}", ended
                ended = await app.jobs.wait((await write_atomically.enqueue("a")).id, timeout=60)
                assert ended.state == "completed", ended

        assert connection.Database.__name__ == "psycopg2" and "sslmode=disable" in app.url
        call_command("migrate")
        with transaction.atomic():
            role.enqueue_sync()
            transaction.set_rollback(True)
        asyncio.run(work())
    """)
    assert project.sql.value("select count(*) from jobs where worker = 'role'") == 2

    # The rescuer can still end a frozen node's sessions, which belong to the role that logged in.
    as_node = place | {"user": login, "options": "-c role=" + owner.replace(" ", "\\ ")}
    project.sql("""
        insert into nodes (id, name, queues, workers, lease, expires_at, steady_since) values
            (1, 'frozen', '{}', '{}', '0', now() - interval '1 s', now()),
            (2, 'leader', '{}', '{}', '1 hour', now() + interval '1 hour', now() - interval '1 s')
    """)
    with (
        closing(psycopg.connect(**as_node, application_name="stepwell node 1")) as frozen,
        psycopg.connect(**as_node) as leader,
    ):
        frozen.execute("select 1")
        assert leader.execute("select stepwell.expire_nodes(2)").fetchall() == [("frozen",)]
        assert leader.execute("select current_user").fetchall() == [(owner,)]
        with pytest.raises(psycopg.OperationalError):
            frozen.execute("select pg_sleep(60)")
