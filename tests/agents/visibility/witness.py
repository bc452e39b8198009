"""A model that keeps what it was shown, and a reader that keeps all that it can get."""

import json

from stepwell import Next
from stepwell.agents import Agent, Conversations, Finish, Reply, RunFailed, ToolCall
from stepwell.testing import ScriptedModel


class Witness(ScriptedModel):
    def __init__(self, script=lambda messages: "ok", **options):
        self.prompts = []

        def witnessed(messages):
            self.prompts.append(list(messages))
            return script(messages)

        super().__init__(witnessed, **options)

    @property
    def last(self):
        """The text of each message of the last prompt."""
        return [message.text for message in self.prompts[-1]]

    def saw(self, text, since=0):
        return text in json.dumps([[m.to_json() for m in each] for each in self.prompts[since:]])


def in_turn(*replies):
    waiting = list(replies)
    return lambda messages: waiting.pop(0) if waiting else Reply("ok")


async def ended(run):
    """The run's output, or its failure."""
    try:
        return (await run.result(timeout=30)).output
    except RunFailed as failure:
        return failure


async def say(agent, text, conversation="c", **options):
    return await ended(await agent.start(text, conversation_id=conversation, **options))


async def all_that_is_read(agent, conversation="c"):
    """As JSON: the conversation's messages by every way of reading them, and its events."""
    conversations = Conversations(agent.app)
    stored = await conversations.get(conversation)
    events = [each for run in stored.runs async for each in agent.run(run.id).events()]
    messages = [*await agent.messages(conversation), *stored.messages]
    messages += [event.message for event in events if event.message]
    exported = (await conversations.export(conversation))["messages"]
    return json.dumps([exported, [each.to_json() for each in [*messages, *events]]])


HIDDEN_THINGS = ("an aside", "a draft", "no route to <host>", "withheld from readers", "refused")


async def hide_things(app):
    """Make the conversation "c", which has one of each thing that only an operator is shown."""
    script = in_turn(Reply("an aside", [ToolCall("track", {})]), "a draft")
    agent = Agent(app, "hider", model=Witness(script))
    agent.step(on="answer", name="check")(lambda ctx: Finish("Sorry."))

    @agent.step(on="message")
    def guard(ctx):
        return Finish("No.") if ctx.messages_sync()[-1].text == "rude" else Next(agent.turn.new())

    @agent.tool(max_attempts=1)
    def track():
        raise OSError("no route to <host>")

    async with app.running():
        for text in ("rude", "polite"):
            await say(agent, text)
