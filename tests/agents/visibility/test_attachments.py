import pytest

from stepwell import Next
from stepwell.agents import Agent, Attachment, Context, Message, ModelError
from tests.agents.scripts import calling
from tests.agents.visibility.witness import Witness, ended, say

LEFT_OUT = "This attachment is left out"


def picture(name):
    return Attachment.from_bytes(name.encode(), "image/png", name=name)


def showing(name):
    return Message.user("look", [picture(name)])


def names(messages):
    return [file.name for message in messages for file in message.attachments]


def refusing(bad, words, then=lambda messages: "ok"):
    def script(messages):
        if set(names(messages)) & set(bad):
            raise ModelError(words, status=400)
        return then(messages)

    return Witness(script)


@pytest.mark.parametrize(("words", "tries_again"), [("invalid image", 0), ("bad request", 1)])
async def test_a_refused_attachment_fails_its_own_run_and_is_a_note_in_later_ones(
    app, words, tries_again
):
    agent = Agent(app, "shop", model=(model := refusing(["bad"], words)))
    async with app.running():
        await say(agent, showing("old"))
        assert (await say(agent, showing("bad"))).reason == "model"
        before = len(model.prompts)
        assert await say(agent, showing("new")) == "ok"
        assert await say(agent, "more", await agent.fork("c")) == "ok"
    assert len(model.prompts) - before == 2 + tries_again
    assert names(model.prompts[-1]) == ["old", "new"]
    assert f'<file name="bad">{LEFT_OUT}' in model.last[2]
    assert names(await agent.messages("c")) == ["old", "bad", "new"]


@pytest.mark.parametrize(
    "error",
    [
        ModelError("this key may not send images", status=401),
        ModelError("Unsupported parameter: 'temperature'", status=400),
        ModelError("Unknown parameter: 'tools[0].file_search'", status=400),
        ModelError("Tool 'image_generation' is not supported with this model.", status=400),
        ModelError("Unknown parameter: 'audio'", status=400),
        ModelError("bad request", status=400),
        ModelError("no such model", status=404),
    ],
)
async def test_a_wrong_key_or_setting_hides_nothing(app, error):
    wrong = [error]

    def script(messages):
        if wrong:
            raise wrong[0]
        return "ok"

    agent = Agent(app, "shop", model=(model := Witness(script)))
    async with app.running():
        for message in (showing("good"), "still there?"):
            assert (await say(agent, message)).reason == "model"
        wrong.clear()
        assert await say(agent, "and now?") == "ok"
    assert names(model.prompts[-1]) == ["good"]


async def test_another_model_is_shown_what_the_first_refused(app):
    blind, seeing = refusing(["good"], "this model takes no images"), Witness(name="seeing")
    models = [blind]
    agent = Agent(app, "shop", model=lambda context: models[-1])
    async with app.running():
        await ended(run := await agent.start(showing("good")))
        models.append(seeing)
        assert await ended(await agent.resume(run.id)) == "ok"
    assert names(seeing.prompts[-1]) == ["good"]


async def test_an_attachment_that_is_refused_only_later_blocks_neither_guard_nor_turn(app):
    expired = []
    agent = Agent(app, "shop", model=(model := refusing(expired, "could not download it")))

    @agent.step(on="message")
    async def guard(ctx: Context):
        await ctx.complete(await ctx.messages())
        return Next(agent.turn.new())

    async with app.running():
        await say(agent, showing("linked"))
        expired.append("linked")
        assert await say(agent, "more") == "ok"
    assert LEFT_OUT in model.last[0]


async def test_a_tools_refused_image_does_not_fail_the_run(app):
    model = refusing(["chart"], "invalid image", calling(("draw", {})))
    agent = Agent(app, "shop", model=model)
    agent.tool(name="draw")(lambda: picture("chart"))
    async with app.running():
        assert LEFT_OUT in await say(agent, showing("mine"))
    assert names(model.prompts[-1]) == ["mine"]
