"""What the model was sent for one turn of a conversation."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from stepwell.agents import Message, ToolSpec
from stepwell.web.api.conversations import ByKey
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Key
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class ByPosition(ByKey):
    position: Annotated[int, Field(ge=0, lt=2**31)]
    """The reply's position in the conversation, or the one that it would have had."""
    run: Key | None = None
    """Chooses among the runs that have tried that position."""


@dataclass(frozen=True)
class Turn:
    conversation_id: str
    run_id: str
    position: int
    exact: bool
    """False if the turn has no whole record, so that its input was inferred from the transcript."""
    instructions: str | None
    tools: list[ToolSpec]
    output_schema: dict[str, Any] | None
    max_tokens: int | None
    messages: list[Message]
    with_native: list[int]
    """The indexes of the messages that carried a provider's own data, such as reasoning."""
    reply: Message | None
    """Null if the call has failed or is under way, or if its reply was not kept."""
    model: str | None
    seconds: float | None
    input_tokens: int | None
    output_tokens: int | None
    dollars: Decimal | None


@endpoints("GET", "/api/conversations/{id}/turns/{position}")
async def get_turn(ctx: RequestContext, params: ByPosition) -> Turn:
    """What a turn's model was given, before the provider's own format, and its reply."""
    turn = await ctx.site.conversations.turn(params.id, params.position, run_id=params.run)
    input_tokens, output_tokens = turn.tokens or (None, None)
    return Turn(
        conversation_id=turn.conversation_id,
        run_id=turn.run_id,
        position=turn.position,
        exact=turn.exact,
        instructions=turn.request.instructions,
        tools=list(turn.request.tools),
        output_schema=turn.request.output_schema,
        max_tokens=turn.request.max_tokens,
        messages=turn.messages,
        with_native=[index for index, message in enumerate(turn.messages) if message.native],
        reply=turn.reply,
        model=turn.model,
        seconds=turn.seconds,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        dollars=turn.dollars,
    )
