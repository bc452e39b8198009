"""The pages and the API calls of trials."""

import random
import re

import pytest

from stepwell.agents import Attachment, Message, ToolCall, TrialTurn
from stepwell.web.reads import asked
from stepwell.web.views.side_by_side import IN_A_LIST, WHOLE, SideBySide
from stepwell.web.views.text_diff import Differ
from tests.web.test_turns import href, words
from tests.web.trials import Desk


@pytest.fixture
def desk(app):
    return Desk(app)


def marks(answer):
    turns = answer.text.partition('class="card tried"')[2]
    return {(tag, text.strip()) for tag, text in re.findall(r"<(del|ins)>(.*?)</", turns)}


async def test_a_trial_shows_its_report_and_filters_its_turns(app, desk, web, serve):
    assert "stepwell try MODULE:AGENT --on NAME" in words(await web.get("/trials"))
    async with app.running():
        await desk.store()
        trial = await desk.unpriced.try_on("desk")
        await trial.report(timeout=30)

    page = await web.get(f"/trials/{trial.id}")
    for expected in (
        "3 of 11 compared turns differ",
        "Nothing has compared 2 answers in other words",
        "Cost $0.0220 unknown unknown Tokens 12,100 12,100 none",
        "charged an unknown amount",
        "ModelError: no such model 1",
        "User Where is order now_answers",
        "<b>No idea.</b>",
    ):
        assert expected in words(page)
    assert ("$0.0000" in page.text, "<b>No idea" in page.text) == (False, False)
    arguments = await web.get(f"/trials/{trial.id}?difference=arguments")
    assert marks(arguments) == {("del", "5"), ("ins", "30")}
    reworded = await web.get(href(page, "2 answers in other words"))
    assert {text for tag, text in marks(reworded) if tag == "ins"} == {"Monday", "left us"}
    assert words(reworded).count("Result of look_up shipped") == 2
    assert "had the same instructions" in words(await web.get(href(page, "Turn ")))

    api = f"/api/trials/{trial.id}"
    same = (await web.get(f"{api}/turns?verdict=same&difference=answer&limit=1")).json()
    rest = await web.get(f"{api}/turns?difference=answer&after={same[0]['turn']['number']}")
    orders = {each["turn"]["conversation_id"] for each in same + rest.json()}
    assert (len(same), orders) == (1, {"wrong", "reworded"})
    assert (await web.get(api)).json()["report"]["after"]["dollars"] is None

    [listed] = (await web.get("/api/trials")).json()["trials"]
    counts = {"same": 8, "different": 3, "failed": 1, "skipped": 0, "pending": 0}
    assert listed.items() >= counts.items()

    assert "Delete trial" in page.text
    reader = await serve(read_only=True)
    assert not re.search("(Delete|Cancel) trial", words(await reader.get(page.url.path)))
    assert (await web.delete(api)).status_code == 204
    for path in (api, f"{api}/turns", f"{api}/turns/1", page.url.path, href(page, "Turn ")):
        assert (await web.get(path)).status_code == 404, path


async def test_trials_and_their_turns_come_a_page_at_a_time(app, desk, web):
    async with app.running():
        await desk.store([str(number) for number in range(11)])
    ids = [(await desk.candidate.try_on("desk")).id for _ in range(3)]

    first = (await web.get("/api/trials?limit=2")).json()
    await web.delete(f"/api/trials/{ids[1]}")
    second = (await web.get("/api/trials", params={"cursor": first["next"]})).json()
    assert [each["id"] for each in first["trials"] + second["trials"]] == ids[::-1]
    assert (second["trials"][0]["pending"], second["next"]) == (22, None)
    assert (await web.get("/api/trials?cursor=x")).status_code == 400

    page = await web.get(f"/trials/{ids[0]}?verdict=pending")
    more = await web.get(href(page, "More turns"))
    assert re.findall(r'id="turn-(\d+)"', page.text + more.text) == [str(n) for n in range(1, 23)]
    assert "More turns" not in more.text

    assert (await web.post(f"/api/trials/{ids[0]}/cancel")).json()["changed"] == 22
    cancelled = (await web.get("/api/trials")).json()["trials"][-1]
    assert (cancelled["pending"], cancelled["skipped"]) == (0, 22)


async def test_only_the_start_of_a_message_is_read(app, desk, web, monkeypatch):
    photo = Attachment.from_bytes(random.Random(1).randbytes(30_000), "image/png")
    texts = {"long": '\0"\N{GRINNING FACE}' * 3000, "photo": "See this"}
    async with app.running():
        for key, text in texts.items():
            message = Message.user(text, [photo] if key == "photo" else [])
            await (await desk.stored.start(message, conversation_id=key)).result(timeout=30)
    trial = await desk.candidate.try_on("desk")

    async def read():
        found = (await web.get(f"/api/trials/{trial.id}/turns")).json()
        return {
            e["turn"]["conversation_id"]: e["asked"] for e in found if e["turn"]["position"] < 2
        }

    found = await read()
    assert (found["long"]["text"], found["long"]["is_cut"]) == (texts["long"][:400], True)
    assert (found["photo"]["text"], found["photo"]["has_attachments"]) == ("See this", True)
    monkeypatch.setattr(asked, "_MOST_BYTES", 20_000)
    assert await read() == {"long": found["long"], "photo": None}
    assert "too large for this list" in words(await web.get(f"/trials/{trial.id}?verdict=all"))


def sides_of(stored, reply, room):
    turn = TrialTurn(1, "c", "c.r", 1, "different", "answer", None, stored, reply, None, None, None)
    return SideBySide(turn, room)


def test_a_list_shows_the_part_that_differs():
    start = "word " * 5000
    sides = sides_of(*(Message.assistant(start + end + start) for end in ("a ", "b ")), IN_A_LIST)
    assert [text for text, changed in sides.candidate.text if changed] == ["b "]
    assert sum(len(text) for text, _ in sides.candidate.text) < 1100

    calls = [ToolCall("look_up", {"order": number}) for number in range(50)]
    other = [ToolCall("look_up", {"order": 99}), *calls[:-1][::-1]]
    for room, left in ((IN_A_LIST, 45), (WHOLE, 0)):
        side = sides_of(Message.assistant("", calls), Message.assistant("", other), room).stored
        changed = [text.strip() for call in side.calls for text, mark in call.arguments if mark]
        assert (changed, side.more_calls) == (["49"], left)


def test_a_comparison_loses_no_text_when_its_steps_run_out():
    choose = random.Random(1).choices
    old, new = ("".join(choose(["a ", "b ", "c\n"], k=300)) for _ in range(2))
    for steps, is_rough in ((0, True), (5000, True), (10**7, False)):
        differ = Differ(steps)
        pieces = differ.compare(old, new)
        assert ["".join(side) for side in list(zip(*pieces, strict=True))[:2]] == [old, new]
        assert (differ.is_rough, len(pieces) > 10) == (is_rough, not is_rough)


async def test_the_jobs_page_suggests_no_worker_of_a_trial(app, desk, web):
    async with app.running():
        suggested = re.findall(r'<option value="(desk\.[^"]*)"', (await web.get("/jobs")).text)
    assert "desk.turn" in suggested
    assert [name for name in suggested if ".trial." in name] == []
