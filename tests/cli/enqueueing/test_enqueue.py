import json
import sys
from datetime import UTC, datetime

import pytest

POST = """
from datetime import date
from stepwell import App, Job

app = App()

@app.worker(queue="mail", max_attempts=5, priority=2, aliases=["greet"])
def welcome(job: Job, user_id: int, day: date | None = None): ...

@app.worker(name="hook.*", queue="hooks")
def hook(job: Job): ...
"""


@pytest.fixture
def post(tmp_path):
    (tmp_path / "post.py").write_text(POST)
    yield
    sys.modules.pop("post", None)


def test_each_flag_sets_its_option(run, app, sql):
    ended = run(
        "enqueue welcome --queue mail --priority 1 --at 2090-01-31T10:00+01:00 --max-attempts 3 "
        '--timeout 2m --tag a --tag b --meta {"k":1} --follow-up report --trace continue',
        '{"user_id": 7}',
    )
    job = app.jobs.get_sync(int(ended.out))
    assert (job.worker, job.args, job.queue, job.priority) == ("welcome", {"user_id": 7}, "mail", 1)
    assert (job.max_attempts, job.tags, job.meta) == (3, ["a", "b"], {"k": 1})
    assert job.run_at == datetime(2090, 1, 31, 9, tzinfo=UTC)
    assert sql("select timeout, continue_trace from live_jobs") == [(120, True)]
    app.jobs.cancel_sync(job.id)
    assert app.jobs.count_sync(worker="report") == 1


def test_a_duplicate_is_reported_with_the_existing_id(run, app):
    first = run.json('enqueue w {"n":1} --unique-key k --on-conflict debounce')
    again = run('enqueue w {"n":2} --unique-key k --on-conflict debounce')
    assert (again.code, int(again.out), first["duplicate"]) == (0, first["id"], False)
    assert "already holds" in again.err
    assert app.jobs.get_sync(first["id"]).args == {"n": 2}
    assert [run.json("enqueue w --unique")["duplicate"] for _ in range(2)] == [False, True]


def test_an_app_supplies_defaults_and_checks(run, post, sql):
    run('enqueue greet {"user_id":"7","day":"2030-01-31"} --app post:app --priority 0')
    run("enqueue hook.paid --app post:app")
    assert 'did you mean "welcome"' in run("enqueue welcom --app post:app").complaint(2)
    assert "user_id: Field required" in run("enqueue welcome --app post:app").complaint(2)
    assert sql("select worker, queue, priority, max_attempts, args from jobs order by id") == [
        ("welcome", "mail", 0, 5, {"user_id": 7, "day": "2030-01-31"}),
        ("hook.paid", "hooks", 5, 20, {}),
    ]


def test_wrong_usage_names_the_fix_and_enqueues_nothing(run, sql):
    for words, expected in {
        "": "name a worker",
        "jobs.jsonl": "--file jobs.jsonl",
        '{"n":1}': "name comes first",
        "w {n:1}": "ARGS_JSON: not valid JSON",
        "w [1]": "expected a JSON object",
        "w {} --file x": "not both",
        "--file absent": 'cannot read "absent"',
        "w --delay soon": "like 90s",
        "w --delay 1 --at 2090-01-01T00:00Z": "not both",
        "w --at 2090-01-01": "no time zone",
        "--file absent --priority 10": "from 0 to 9",
    }.items():
        assert expected in run(f"enqueue {words}").complaint(2)
    assert sql.states() == {}


def test_a_line_overrides_the_flags_which_override_the_worker(run, post, tmp_path, sql):
    job = {"worker": "welcome", "args": {"user_id": 7}}
    own = {"priority": 9.0, "at": "2020-01-01T00:00Z", "unique": {"args": ["user_id"]}}
    lines = [{**job, "priority": None}, job | own, job | own]
    (tmp_path / "jobs").write_text("\n".join(map(json.dumps, lines)))
    ended = run("enqueue --file jobs --app post:app --priority 3 --delay 1h")
    assert (ended.out, ended.err) == ("enqueued 2 jobs and found 1 duplicate\n", "")
    assert sql("select queue, priority, state from jobs order by id") == [
        ("mail", 3, "scheduled"),
        ("mail", 9, "available"),
    ]
