"""Reasoning that a server leaves in the text is neither the answer nor shown to readers."""

import pytest
from pydantic import BaseModel

from stepwell.agents import Agent, ModelError, Reply, ToolCall
from stepwell.agents.models.quirks.inline_reasoning import AnswerOnly, without_reasoning
from stepwell.testing import ScriptedModel

TAGGED = [
    "<think>\nSECRET, and a long way round to say so.\n</think>\n\nParis.",
    "\n <THINKING> SECRET </THINKING>Paris.",
    "<reasoning>SECRET</reasoning><reasoning>SECRET</reasoning>\nParis.",
    "<think>\n\n</think>\n\nParis.",
    "<think>SECRET <think> </thought></think> Paris.",
    "[THINK]SECRET[/THINK]Paris.",
    "◁think▷SECRET◁/think▷Paris.",
    "<|channel|>analysis<|message|>SECRET<|end|><|start|>assistant<|channel|>final<|message|>Paris.",
]
UNOPENED = ["They ask about France.\n</think>\n\nParis.", "France.</think>Paris.", "</think>Paris."]
HONEST = [
    "  Paris.",
    "<p>Paris</p>",
    "[1, 2]",
    "Some models write <think>a thought.</think> before they answer.",
    "<think> and </think> are the tags.",
    "`<think>` opens it, and `</think>` closes it.",
    "It ends with </think>, and then the answer follows.",
    "It ends with:\n</think>\nand then the answer follows.",
    "Like this.\n```\n</think>\n```",
    '{"text": "Done.</think>"}',
    "Like this.\n~~~\n<think>\nHm.\n</think>\n~~~",
]


class Reader:
    def __init__(self):
        self.shown = self.ever = ""

    def text(self, delta):
        self.shown += delta
        self.ever += delta

    def reset(self):
        self.shown = ""


def readers_of(text):
    ways = [[text[:cut], text[cut:]] for cut in range(1, len(text))]
    for pieces in [[text], list(text), *ways]:
        listener = AnswerOnly(reader := Reader())
        for piece in pieces:
            listener.text(piece)
        yield reader


@pytest.mark.parametrize("text", TAGGED)
def test_reasoning_is_never_shown(text):
    assert without_reasoning(Reply(text)).text == "Paris."
    assert {reader.ever for reader in readers_of(text)} == {"Paris."}


@pytest.mark.parametrize("text", UNOPENED)
def test_reasoning_without_an_opening_tag_is_taken_back(text):
    assert without_reasoning(Reply(text)).text == "Paris."
    assert {reader.shown for reader in readers_of(text)} == {"Paris."}


@pytest.mark.parametrize("text", HONEST)
def test_an_answer_that_mentions_the_tags_is_kept(text):
    assert without_reasoning(Reply(text)).text == text
    assert {reader.ever for reader in readers_of(text)} == {text}


@pytest.mark.parametrize("text", ["<think> is the tag.", "The tag is this one.\n</think>"])
def test_a_tag_may_be_the_first_or_last_word_of_an_answer(text):
    assert without_reasoning(Reply(text)).text == text


@pytest.mark.parametrize("text", ["<think>Hm.</think>\n", "<think>\nHm, so"])
def test_reasoning_alone_is_no_answer(text):
    with pytest.raises(ModelError) as raised:
        without_reasoning(Reply(text))
    assert raised.value.retryable
    assert without_reasoning(Reply(text, finish="length")).text == ""
    assert without_reasoning(Reply(text, [ToolCall("a")])).text == ""


def test_a_reply_that_starts_again_is_judged_again():
    listener = AnswerOnly(reader := Reader())
    listener.text("Lyon")
    listener.reset()
    listener.text(TAGGED[0])
    assert reader.shown == "Paris."


class City(BaseModel):
    name: str


@pytest.mark.parametrize(
    ("output", "answer", "result"),
    [(None, "Paris.", "Paris."), (City, '{"name": "Paris"}', City(name="Paris"))],
)
async def test_a_run_keeps_only_the_answer_of_any_model(app, output, answer, result):
    def script(messages):
        yield from f"<think>SECRET</think>{answer}"

    agent = Agent(app, "guide", model=ScriptedModel(script), output=output)
    async with app.running():
        run = await agent.start("Which city?")
        events = [event async for event in run.events()]
        assert (await run.result()).output == result
    assert "SECRET" not in repr(events)


async def test_a_section_that_the_instructions_ask_for_is_kept(app):
    answer = "<reasoning>It is the capital.</reasoning>Paris."
    model = ScriptedModel(lambda messages: answer)
    agent = Agent(app, "guide", model=model, instructions="Begin with <reasoning> tags.")
    async with app.running():
        assert (await (await agent.start("Which city?")).result(timeout=30)).output == answer
