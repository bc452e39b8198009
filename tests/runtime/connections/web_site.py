"""A Django site's use of stepwell, as a WSGI application for real servers to load."""

import os
import threading

import django
from django.conf import settings
from django.db import connection
from psycopg.conninfo import conninfo_to_dict

from stepwell import App, NewJob
from stepwell.agents import Agent
from stepwell.testing import ScriptedModel

options = conninfo_to_dict(os.environ["SITE_URL"])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
settings.configure(DATABASES={"default": database | {"OPTIONS": options}})
django.setup()

if os.environ.get("SITE_EMBEDDED"):
    app = App(embedded=True, pool=2)
else:
    app = App(os.environ["SITE_URL"], schema=os.environ["SITE_SCHEMA"], pool=2)
agent = Agent(app, "shop", model=ScriptedModel(lambda messages: "Hello"))


def work(name):
    ref = app.enqueue_sync(NewJob.named(name))
    app.jobs.cancel_sync(ref.id)
    run = agent.start_sync(name)
    run.cancel_sync()
    assert list(run.events_sync())
    assert not [thread for thread in threading.enumerate() if "stepwell" in thread.name]
    return app.jobs.wait_sync(ref.id, timeout=30).worker


def work_and_query(name):
    done = work(name)
    with connection.cursor() as cursor:
        cursor.execute("select 1")
    connection.close()
    return done


VIEWS = {
    "work": work_and_query,
    "echo": str,
    "signal": app.signals.send_sync,
    "wait": lambda name: app.jobs.wait_sync(app.enqueue_sync(NewJob.named(name)).id).state,
}

if os.environ.get("SITE_CALLS_AT_IMPORT"):
    work("import")


def application(request, respond):
    _, view, argument = request["PATH_INFO"].split("/")
    body = str(VIEWS[view](argument)).encode()
    respond("200 OK", [("Content-Length", str(len(body))), ("Connection", "close")])
    return [body]
