import shlex

from stepwell.queue.encryption.keyring import KEYS_VARIABLE, new_key
from tests.support.waiting import until

NEW_YEAR = "30 9 1 1 *"
VAULT = """
from stepwell import App

app = App()

@app.worker(encrypted=True)
def charge(job, card: str): ...
"""


def names(run, words="", *more):
    return [each["name"] for each in run.json(f"schedules {words}", *more)]


def test_a_schedule_is_set_shown_paused_resumed_and_deleted(run):
    flags = "--zone Asia/Tokyo --missed backfill --backfill 3 --queue mail --partition acme"
    said = run(f"schedules set {flags} digest:ann", NEW_YEAR, "digest", '{"user": 7}')
    assert said.out.startswith('schedule "digest:ann" has its next tick on '), said.err
    assert "-01-01 09:30 JST (in " in said.out
    shown = run("schedules show digest:ann").out
    for text in ("09:30 JST", "the last 3 ticks", "mail", "acme", '{"user": 7}'):
        assert text in shown
    assert run.json("schedules show digest:ann")["next_at"].endswith("-01-01T00:30:00+00:00")

    for _ in range(2):
        assert run("schedules pause digest:ann").out == 'schedule "digest:ann" is paused\n'
    assert run("schedules").out.splitlines() == [
        "NAME        STATUS  FROM  EXPRESSION  ZONE        NEXT  LAST  LAST JOB",
        "digest:ann  paused  set   30 9 1 1 *  Asia/Tokyo  -     -     -",
    ]
    assert run("schedules set digest:ann @daily digest").out.endswith("is paused\n")
    assert run.json("schedules resume digest:ann")["paused"] is False
    assert run.json("schedules delete digest:ann") == {"deleted": 1}
    for command in ("show", "pause", "resume", "delete"):
        assert 'no schedule "digest:ann"' in run(f"schedules {command} digest:ann").complaint(3)


def test_the_hints_page_through_any_names(run):
    odd = sorted(["-x", "..", "100%", "100_", "[red]<b>", "a/b c", "it's", "list", "é" * 128])
    for name in odd:
        assert run("schedules set --", name, "@daily", "w").code == 0
    seen, more = [], []
    while (page := run("schedules --limit 1", *more)).out:
        seen.append(page.out.splitlines()[1].split("  ")[0])
        more = shlex.split(page.err.partition("use ")[2])
    assert seen == odd
    assert names(run, "--prefix 100%") == ["100%"]


async def test_a_tick_has_the_flags_options_and_its_job_is_listed(run, app):
    @app.worker
    async def digest(job, user: int): ...

    app.cron(NEW_YEAR, digest.new(user=0), name="report")
    run("schedules set --priority 2 --tag daily often", "* * * * * *", "digest", '{"user": 7}')
    async with app.running():
        await until(lambda: run.json("schedules show often")["last_job_id"])
        last = run.json("schedules pause often")["last_job_id"]
        job = await app.jobs.wait(last, timeout=30)
        await until(lambda: names(run, "--in-code") == ["report"])
    assert (job.args, job.priority, job.tags) == ({"user": 7}, 2, ["daily"])
    assert run("schedules --paused").out.endswith(f"  {last} completed\n")
    await app.jobs.delete(last)
    assert f"{last} not kept" in run("schedules show often").out

    assert "report" in run("schedules delete report").complaint(2)
    assert "report" in run("schedules set report @daily digest").complaint(2)
    assert run.json("schedules pause report")["paused"] is True


def test_a_failing_schedule_is_found_and_its_error_stays_text(run, sql):
    for name in ("bad", "good"):
        run(f"schedules set {name} @daily w")
    broken = "update cron_entries set error = %s, zone = 'Mars/Olympus' where name = 'bad'"
    sql(broken, "no\x1b[2J\nworker    forged")
    assert names(run, "--failing") == ["bad"]
    shown = run("schedules show bad").out.splitlines()
    assert shown[1:3] == ["status    failing", r"error     no\x1b[2J worker forged"]
    assert any("00:00 UTC" in line for line in shown)


def test_bad_input_sets_nothing(run):
    for words, cause in [
        (["a", "61 * * * *", "w"], "cron expression"),
        (["a\x1b[2J", "@daily", "w"], r"a\x1b[2J"),
        (["a", "@daily", "{}"], "NAME EXPRESSION WORKER"),
        (["a", "@daily", "w", "[]"], "ARGS_JSON"),
        (["a", "@daily", "w", "--zone", "Paris"], "time zone"),
        (["a", "@daily", "w", "--missed", "all"], "missed"),
        (["a", "@daily", "w", "--tolerance", "soon"], "tolerance"),
        (["a", "@daily", "w", "--at", "2030-01-31T09:00Z"], "--at"),
    ]:
        assert cause in run("schedules set", *words).complaint(2)
    assert names(run) == []


def test_an_apps_arguments_are_checked_and_stay_encrypted(run, tmp_path, monkeypatch):
    (tmp_path / "billing.py").write_text(VAULT)
    monkeypatch.setenv(KEYS_VARIABLE, new_key())
    command = "schedules set --app billing:app rent @monthly charge"
    assert "card" in run(command, "{}").complaint(2)
    assert list(run.json(command, '{"card": "my visa"}')["args"]) == ["$encrypted"]
    assert "args      (encrypted)" in run("schedules show rent").out
    assert "my visa" in run("schedules show rent --decrypt").out
