"""Files as people save them, and files and replies that are too large."""

import base64
import os
import tracemalloc

import pytest

from stepwell.agents import Agent, Attachment, Message, OpenAIChat, Reply, Request, RunFailed, Usage
from stepwell.agents.models import attachment
from stepwell.agents.models.sizes import MIB
from stepwell.errors import InvalidInput
from stepwell.testing import ScriptedModel

TABLE = "name,city,total\r\nJosé,São Paulo,12 €\r\nRenée,Zürich,3 €\r\n"
JPEG = b"\xff\xd8\xff\xe0\0\x10JFIF"


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return Attachment.from_path(folder / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["a.csv", "A.CSV", "README", "a.log", "a.ts", "a.yml"])
def test_a_text_file_reaches_the_model_as_it_was_written(tmp_path, name, encoding):
    asked = Message.user("Sum it.", [saved(tmp_path, name, TABLE.encode(encoding))])
    (sent,) = OpenAIChat("m").body([asked], Request())["messages"]
    assert sent["content"] == f'Sum it.\n\n<file name="{name}">\n{TABLE}\n</file>'


@pytest.mark.parametrize("text", ["£5", "Ã©Ã¨ ñ", "こんにちは", "\x1b[31mé\x1b[0m", "a\0é"])
def test_odd_text_in_utf_8_is_not_taken_for_another_encoding(tmp_path, text):
    assert saved(tmp_path, "a.txt", text.encode()).text == text


def test_a_file_of_no_known_type_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="pass media_type"):
        saved(tmp_path, "blob", bytes(range(256)))


@pytest.mark.parametrize("name", ["photo", "photo.png", "PHOTO.JPG"])
def test_an_image_is_known_by_its_content(tmp_path, name):
    assert saved(tmp_path, name, JPEG).media_type == "image/jpeg"


def test_a_browsers_upload_is_taken_as_it_comes():
    made = Attachment.from_bytes(b"a,b", "Text/CSV; charset=utf-8")
    assert made == Attachment.from_url("data:text/csv;charset=utf-8;base64,YSxi")
    assert (made.media_type, made.text, made.size) == ("text/csv", "a,b", 3)


@pytest.mark.parametrize("data", ["", "====", "A===", "AA=A", "AAA", "AA A", "AAAé", b"AAAA"])
def test_data_that_is_not_base64_is_refused(data):
    with pytest.raises(InvalidInput, match="base64"):
        Attachment("image/png", data)


@pytest.mark.parametrize(
    "make",
    [
        lambda content: Attachment.from_bytes(content, "image/png"),
        lambda content: Attachment("image/png", base64.b64encode(content).decode()),
        lambda content: Attachment.from_url(
            f"data:image/png;base64,{base64.b64encode(content).decode()}"
        ),
    ],
)
def test_the_limit_is_exact(make, monkeypatch):
    monkeypatch.setattr(attachment, "MAX_BYTES", 1000)
    assert make(bytes(1000)).size == 1000
    with pytest.raises(InvalidInput, match="past the limit"):
        make(bytes(1001))


def test_a_large_file_is_refused_unread(tmp_path):
    (file := tmp_path / "large.pdf").touch()
    os.truncate(file, 200 * MIB)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match=r"large\.pdf is past the limit of 50 MiB"):
            Attachment.from_path(file)
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()


def test_an_endless_device_is_refused():
    with pytest.raises(InvalidInput, match="past the limit"):
        Attachment.from_path("/dev/zero")


async def test_files_that_only_together_pass_the_limit_are_refused(app, monkeypatch):
    monkeypatch.setattr(attachment, "MAX_BYTES", 1000)
    agent = Agent(app, "reader", model=ScriptedModel(lambda _: "Read."))
    with pytest.raises(InvalidInput, match="1,200 bytes of attachments"):
        await agent.start(Message.user("", [Attachment.from_bytes(bytes(600), "image/png")] * 2))


@pytest.mark.slow
async def test_the_largest_file_reaches_the_model(app):
    file = Attachment.from_bytes(os.urandom(attachment.MAX_BYTES), "application/pdf")
    model = ScriptedModel(lambda messages: str(messages[0].attachments == (file,)))
    agent = Agent(app, "reader", model=model)
    async with app.running():
        run = await agent.start(Message.user("Read it.", [file]))
        assert (await run.result(timeout=100)).output == "True"


@pytest.mark.slow
async def test_a_reply_that_cannot_be_stored_is_paid_for_once(app):
    calls = []

    class Wordy:
        async def complete(self, messages, request):
            calls.append(messages)
            return Reply("x" * 17 * MIB, usage=Usage(3, 4))

    agent = Agent(app, "wordy", model=Wordy())
    async with app.running():
        run = await agent.start("Go on.")
        with pytest.raises(RunFailed, match="past the limit") as raised:
            await run.result(timeout=60)
    assert (raised.value.reason, len(calls)) == ("model", 1)
    assert (await run.info()).usage.total_tokens == 7
