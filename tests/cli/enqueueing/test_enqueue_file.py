import json
import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import pytest

from stepwell import NewJob
from stepwell.cli.enqueueing.bulk import BATCH_JOBS, enqueue_all
from stepwell.cli.enqueueing.json_lines import MAX_LINE_LENGTH
from tests.support.waiting import until_sync

GOOD = b'{"worker": "w"}\n'


def test_a_file_as_people_save_it_reads_like_a_clean_one(run, app, tmp_path):
    records = [{"text": "Zoë\u2028\x85 🙂\0"}, {"n": 2**70, "x": 0.1}]
    clean = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    for saved in [
        clean.encode("utf-8-sig"),
        clean.replace("\n", "\r\n").encode("utf-16"),
        clean.replace("\n", "\r").encode(),
        clean.replace("\n", " \n\t\n\ufeff").encode(),
        clean.replace("0.1", "1.000000000000000056e-01").rstrip().encode(),
    ]:
        (tmp_path / "jobs").write_bytes(saved)
        assert run.json("enqueue w --file jobs") == {"enqueued": 2, "duplicates": 0}
        assert [job.args for job in app.jobs.list_sync(limit=2)] == records[::-1]


def test_a_bad_line_is_named_and_nothing_is_enqueued(run, sql, tmp_path):
    with_value = b'{"worker": "w", "args": {"x": %s}}'
    for line, expected in {
        with_value % b'1, "x": 2': 'the key "x" appears twice',
        with_value % b"NaN": "NaN is not a JSON value",
        with_value % b"1e999": "would become inf",
        with_value % b"1e-999": "would become 0.0",
        with_value % b"9007199254740993.0": "write it as a string",
        with_value % (b"9" * 5000): "5,000 digits",
        with_value % (b"[" * 200_000): "nested too deeply",
        with_value % b'"Zo\xeb"': "column 34 is not valid UTF-8",
        b'{"worker": "w", "at": "2030-01-31 09:00"}': "has no time zone",
        b'{"worker": "w", "prority": 1}': 'did you mean "priority"',
        b'{"worker": "w", "unique": {"kye": "k"}}': "unknown key of unique",
        b'{"worker": "w", "args": []}': "args must be a JSON object",
        b'{"worker": "w "}': "ends with a space",
        b'{"worker": "w"},': "no commas",
        b'{"user_id": 7}': "name the worker in the command",
        b"{'worker': 'w'}": "not valid JSON",
        b'[{"worker": "w"}]': "jq -c '.[]'",
        b'{\n  "worker": "w"\n}': "pretty-printed",
    }.items():
        (tmp_path / "jobs").write_bytes(GOOD + b"\r\n" + line + b"\n" + GOOD)
        complaint = run("enqueue --file jobs").complaint(2)
        assert complaint.startswith("stepwell: line 3: ")
        assert expected in complaint
    assert sql.states() == {}


def test_whole_jobs_are_not_taken_for_arguments(run, tmp_path):
    (tmp_path / "jobs").write_bytes(GOOD)
    assert "this is a whole job" in run("enqueue w --file jobs").complaint(2)


def test_an_empty_file_changes_nothing(run, tmp_path):
    (tmp_path / "jobs").write_text("\n")
    assert "empty" in run("enqueue --file jobs").complaint(4)


def test_a_line_past_the_limit_is_refused_before_it_ends(cli, flags):
    process = cli.start("enqueue", "--file", "-", *flags)
    with suppress(BrokenPipeError):
        while True:
            os.write(process.stdin.fileno(), b"x" * 2**16)
    assert f"line 1: it is longer than the limit of {MAX_LINE_LENGTH:,}" in cli.finish(process).err


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_jobs(app, sql):
    jobs = (NewJob.named("w", {"text": "x" * 2**19}) for _ in range(128))
    tracemalloc.start()
    try:
        assert enqueue_all(app, jobs).enqueued == 128
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 128 * 2**19 / 2


@pytest.mark.parametrize("fault", ["interrupted", "lost the connection"])
@pytest.mark.slow
def test_a_fault_after_the_first_batch_leaves_nothing(cli, flags, app, sql, fault):
    cli.write("jobs", GOOD.decode() * BATCH_JOBS + '{"worker": "w", "unique": "held"}')
    with sql.connect() as holder:
        app.enqueue_sync(NewJob.named("w", unique="held"), conn=holder)
        process = cli.start("enqueue", "--file", "jobs", *flags)
        blocked = "select pid from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
        [pid] = until_sync(lambda: sql.column(blocked, holder.info.backend_pid), 60)
        if fault == "interrupted":
            process.send_signal(signal.SIGINT)
        else:
            sql("select pg_terminate_backend(%s)", pid)
        assert fault in cli.finish(process).complaint(1)
        holder.rollback()
    until_sync(lambda: not sql("select from pg_stat_activity where pid = %s", pid))
    assert sql.states() == {}


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_on_stderr(flags):
    screen, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "stepwell", "enqueue", "--file", "-", *flags],
        env=os.environ | {"TERM": "xterm"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal,
    ) as process:
        os.close(terminal)
        process.stdin.write(GOOD * 3)
        process.stdin.close()
        shown = b""
        with os.fdopen(screen, "rb", buffering=0) as file, suppress(OSError):
            while chunk := file.read(4096):
                shown += chunk
        assert process.stdout.read() == b"enqueued 3 jobs\n"
    assert b"enqueueing" in shown
    assert b"3 jobs" in shown
