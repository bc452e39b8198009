"""Why a run would not have taken a candidate's reply."""

from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.models import Reply, Request, ToolCall
from stepwell.agents.models.schemas.validation import check_arguments
from stepwell.errors import InvalidInput


def problem_of(agent: AgentDefinition, request: Request, reply: Reply) -> str | None:
    if reply.truncated or reply.filtered:
        return f"the answer was cut short ({reply.finish})"
    output = None if agent.loop else agent.config.output  # A loop makes its output of any text.
    try:
        for call in reply.tool_calls:
            _check(agent, request, call)
        if output is not None and not reply.tool_calls:
            output.from_answer(reply.text)
    except InvalidInput as error:
        what = "a call would be refused" if reply.tool_calls else "the answer does not fit its type"
        return f"{what}: {error}"
    return None


def _check(agent: AgentDefinition, request: Request, call: ToolCall) -> None:
    if (spec := next((each for each in request.tools if each.name == call.name), None)) is None:
        raise InvalidInput(f"there is no tool {call.name!r}")
    if own := agent.offers.tools.get(call.name):
        own.check(call)
    elif call.problem is not None:
        raise InvalidInput(f"{call.name}: {call.problem}")
    else:  # Its source may convert the values, so only the arguments' names are judged.
        check_arguments(spec, call.arguments, accepted=call.arguments)
