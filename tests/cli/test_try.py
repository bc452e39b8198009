import asyncio
import json
import re
import signal

import pytest

from tests.agents.trials.shop import as_stored, define, store_turns
from tests.support.waiting import until_sync

CHANGED = r"""
    import asyncio
    from pathlib import Path

    from stepwell import App
    from stepwell.agents import Agent, ModelError, Price, Reply, ToolCall, Usage
    from stepwell.testing import ScriptedModel

    async def script(messages):
        while Path("hold").exists():
            await asyncio.sleep(0.02)
        order, usage = messages[0].text, Usage(500, 50)
        if len(messages) > 1:
            return Reply(f"{order} is on its way.", usage=usage)
        asked = "\x1b[31m" if order == "b" else order
        return Reply("", [ToolCall("look_up", {"order": asked, "n": 5})], usage)

    def refusing(messages):
        raise ModelError("wrong key", status=401)

    def agree(before, after):
        return not after.startswith("a ")

    app = App(lease=1)
    model = ScriptedModel(script, name="new", max_tokens=50)
    support = Agent(app, "support", model=model, prices={"new": Price(input=1, output=10)})
    support.tool(name="look_up")(lambda order, n: None)
    keyless = Agent(app, "keyless", model=ScriptedModel(refusing))
"""


@pytest.fixture
def stored(app, cli):
    asyncio.run(store_turns(define(app, "support", as_stored), "ab"))
    cli.write("changed_shop.py", CHANGED)


def test_a_report_and_a_threshold(stored, run):
    ended = run("try changed_shop:support --since 1d --dollars 5 --max-different 25%")
    assert ended.code == 0
    for line in (
        "turns     4 tried: 3 same, 1 different, 0 failed",
        "different 1 with other arguments",
        "before    $0.008000, 4,400 tokens, ",
        "after     $0.004000, 2,200 tokens, ",
        "spent     $0.004000 for 4 calls",
    ):
        assert line in ended.out
    assert re.search(r'^b +1 +look_up\({"order": "b".*"\\u001b', ended.out, re.MULTILINE)
    assert "2 answers in other words counted as the same" in ended.err

    ended = run("try changed_shop:support --compare changed_shop:agree --max-different 1 --json")
    assert json.loads(ended.out)["differences"] == {"answer": 1, "arguments": 1}
    assert (ended.code, "2 of 4 turns differ or failed" in ended.err) == (1, True)

    ended = run("try changed_shop:support --tokens 0 --max-different 100%")
    assert (ended.code, "4 skipped" in ended.out) == (1, True)
    ended = run("try changed_shop:support --tokens 1500 --concurrency 1 --max-different 1")
    assert (ended.code, "or were skipped" in ended.err) == (1, True)

    ended = run("try changed_shop:keyless --on support")
    assert "problems  4 ModelError: wrong key" in ended.out
    assert (ended.code, "no turn could be compared" in ended.err) == (1, True)

    for words, code, cause in (
        ("--on suport", 3, "no stored turn"),
        ("--resume nothing", 3, "no trial"),
        ("--resume x --limit 5", 2, "--resume"),
        ("--max-different half", 2, "--max-different"),
        ("--max-different 150%", 2, "--max-different"),
        ("--dollars nan", 2, "dollars"),
        ("--since tomorrow", 2, "--since"),
        ("--compare changed_shop:app", 2, "changed_shop:agree"),
        ("--judge gpt", 2, "gpt"),
    ):
        assert cause in run(f"try changed_shop:support {words}").complaint(code)


@pytest.mark.slow
def test_a_signal_or_a_timeout_cancels_a_trial_and_one_that_was_killed_goes_on(
    stored, cli, flags, sql
):
    cli.write("hold", "")

    def started():
        process = cli.start("try", "changed_shop:support", *flags)
        trial_id = process.stderr.readline().split()[1].rstrip(":")
        assert process.stderr.readline().startswith("0 of 4 done")
        until_sync(lambda: sql.states().get("executing") == 4)
        return process, trial_id

    process, _ = started()
    process.send_signal(signal.SIGTERM)
    for ended in cli.finish(process), cli("try", "changed_shop:support", "--timeout", "0", *flags):
        assert (ended.code, "4 skipped" in ended.out, "cancelled" in ended.err) == (1, True, True)
    assert sql("select from live_jobs") == []

    process, trial_id = started()
    process.kill()
    until_sync(lambda: not sql("select from nodes where expires_at > now()"))
    (cli.folder / "hold").unlink()
    resume = "--resume", trial_id, *flags
    assert "not of keyless" in cli("try", "changed_shop:keyless", *resume).complaint(2)
    compared = cli("try", "changed_shop:support", "--compare", "changed_shop:agree", *resume)
    assert "no node has" in compared.complaint(2)
    assert "4 tried: 3 same, 1 different" in cli("try", "changed_shop:support", *resume).out
