"""Without --app, the command reads a worker's options from the database."""

from stepwell.queue.encryption import envelope
from stepwell.queue.encryption.keyring import KEYS_VARIABLE, new_key
from tests.support.workers import declare, publish


def test_a_line_beats_a_flag_and_a_flag_beats_the_worker(run, app, sql, tmp_path):
    declare(app, "work", queue="mail", priority=1, max_attempts=1)
    publish(app)
    (tmp_path / "jobs").write_text('{"worker": "work"}\n{"worker": "work", "priority": 5}\n')
    run.json("enqueue work")
    run.json("enqueue work --queue default")
    run.json("enqueue --file jobs --priority 2")
    assert sql("select queue, priority, max_attempts from jobs order by id") == [
        ("mail", 1, 1),
        ("default", 1, 1),
        ("mail", 2, 1),
        ("mail", 5, 1),
    ]


def test_an_encrypted_worker_needs_the_key(run, app, sql, tmp_path, monkeypatch):
    declare(app, "verify", encrypted=True)
    publish(app)
    (tmp_path / "jobs").write_text('{"card": 4111}\n')
    assert '"verify" is encrypted' in run("enqueue verify --file jobs").complaint(2)
    assert sql.states() == {}

    monkeypatch.setenv(KEYS_VARIABLE, new_key())
    run.json("enqueue verify --file jobs")
    assert envelope.is_encrypted(sql.value("select args from jobs"))
