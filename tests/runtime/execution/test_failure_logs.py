"""A failure reaches the application's logging, however and whenever that was set up."""

import json
import logging
import subprocess
import sys
import traceback

import pytest

from stepwell import Job
from stepwell.queue.encryption.keyring import new_key


async def failures(app, worker, caplog):
    async with app.running():
        await app.jobs.wait((await worker.enqueue("4242")).id, 30)
    return [record for record in caplog.records if record.name == "stepwell"]


async def test_each_failed_attempt_is_one_error_with_its_exception(app, caplog):
    raised = []

    @app.worker(max_attempts=2, backoff=lambda *_: 0)
    def pay(job: Job, card: str):
        raised.append(ValueError(card))
        raise raised[-1]

    records = await failures(app, pay, caplog)
    assert [(each.levelname, each.exc_info[1]) for each in records] == [
        ("ERROR", error) for error in raised
    ]
    assert [each.stepwell_attempt for each in records] == [1, 2]
    assert "raise raised[-1]" in caplog.text


async def test_an_encrypted_jobs_exception_reaches_no_handler(make_app, caplog):
    app = make_app(encryption_keys=[new_key()])

    @app.worker(max_attempts=2, backoff=lambda *_: 0, encrypted=True)
    async def pay(job: Job, card: str):
        raise ValueError(f"card {card}")

    def note_variables(record):
        record.variables = [
            repr(frame.f_locals)
            for frame, _ in traceback.walk_stack(None)
            if frame.f_globals["__name__"].startswith("stepwell")
        ]
        return True

    caplog.handler.addFilter(note_variables)  # As an error tracker does that attaches the stack.
    try:
        records = await failures(app, pay, caplog)
    finally:
        caplog.handler.removeFilter(note_variables)
    assert [(each.levelname, each.exc_info) for each in records] == [("ERROR", None)] * 2
    assert "card 4242" not in repr([vars(each) for each in records])


@pytest.mark.parametrize("message", ["x" * 2**20, "\ud800"], ids=["huge", "surrogate"])
async def test_any_error_can_be_written_to_a_log(app, caplog, message):
    @app.worker(max_attempts=1)
    async def pay(job: Job, card: str):
        raise ValueError(message)

    [record] = await failures(app, pay, caplog)
    assert len(logging.Formatter().format(record).encode()) < 20_000


PROGRAM = """
import io, json, logging, logging.config, sys
import stepwell.agents.mcp, stepwell.testing
from stepwell.cli.logs import set_up_logs

CONSOLE = {"version": 1, "handlers": {"out": {"class": "logging.StreamHandler"}}}
INI = '''
[loggers]
keys = root
[handlers]
keys = out
[formatters]
keys =
[logger_root]
handlers = out
[handler_out]
class = StreamHandler
'''
own = logging.getLogger("stepwell")
names = [name for name, each in logging.root.manager.loggerDict.items()
         if name.startswith("stepwell") and isinstance(each, logging.Logger)]

def dict_config(**more):
    logging.config.dictConfig(CONSOLE | {"root": {"handlers": ["out"]}} | more)

def django():
    import django.conf
    django.conf.settings.configure(LOGGING=CONSOLE)
    django.setup()

counts = {}
for case in sys.argv[1:]:
    for logger in (own, logging.root):
        logger.handlers, logger.disabled = [], False
    own.setLevel(0)
    logging.root.setLevel("WARNING")
    sys.stderr = io.StringIO()
    exec(case)
    for name in names:
        logging.getLogger(name).error("on fire")
    counts[case] = sys.stderr.getvalue().count("on fire") / len(names)
print(json.dumps(counts))
"""

TIMES_LOGGED = {
    "dict_config()": 1,
    "dict_config(); set_up_logs(None)": 1,
    "set_up_logs(None); dict_config()": 1,
    "set_up_logs(None); logging.config.fileConfig(io.StringIO(INI))": 1,
    "django(); set_up_logs(None)": 1,
    "own.addHandler(logging.StreamHandler()); set_up_logs(None)": 1,
    "set_up_logs(None); logging.root.addHandler(logging.StreamHandler())": 1,
    "own.addHandler(logging.NullHandler()); set_up_logs(None)": 1,
    "dict_config(loggers={'stepwell': {'level': 'CRITICAL'}}); set_up_logs(None)": 0,
    "logging.root.setLevel('CRITICAL'); set_up_logs(None)": 0,
    "own.disabled = True; dict_config(); set_up_logs(None); names = ['stepwell']": 0,
}


@pytest.mark.slow
def test_any_setup_logs_an_error_once_unless_it_silences_stepwell():
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM, *TIMES_LOGGED], capture_output=True, text=True, check=True
    )
    assert json.loads(ended.stdout) == TIMES_LOGGED
