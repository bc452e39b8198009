"""An agent whose calls run in another order than that of its reply."""

from stepwell.agents import Agent, NeedsApproval, Reply, ToolCall, ToolResult
from stepwell.testing import ScriptedModel
from tests.agents.scripts import echo
from tests.chat.desk import Plan


class Backwards:
    """Calls the tools that the message names, the last one first. All but `lookup` ask."""

    def __init__(self):
        self.tools = {"pay": {"approver": "user"}, "refund": {"approver": "user"}}

    async def turn(self, turn):
        if (last := turn.transcript[-1]).role != "user":
            turn.finish("Done.", Reply("Done.").message)
            return
        names = last.text.split()
        reply = Reply("", [ToolCall(name, id=name) for name in names]).message
        turn.call_tools(reply, [[at] for at in reversed(range(len(names)))], offered=names)

    async def call(self, call):
        name = call.tool_call.name
        if name != "lookup" and not (call.approved or call.refusal):
            raise NeedsApproval({"why": f"{name} is final"})
        return ToolResult(call.refusal or "ok", is_error=call.refusal is not None)


def backwards(app):
    return Agent(app, "backwards", model=ScriptedModel(echo), context=Plan, loop=Backwards())
