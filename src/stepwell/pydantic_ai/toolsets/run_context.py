"""The `RunContext` that a toolset is given in one of our runs."""

from collections.abc import Sequence
from typing import Any, NoReturn

from pydantic_ai import RunContext
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelMessage, ModelRequest, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.usage import RunUsage

from stepwell.agents import Context, ListingContext, Message
from stepwell.pydantic_ai.models.history import part_of
from stepwell.pydantic_ai.models.replies import response_of

_DEFAULT_MAX_RETRIES = 1


class _NoModel(Model):
    """A `RunContext` must have a model, and the agent's own is not one of Pydantic AI's."""

    @property
    def model_name(self) -> str:
        return "stepwell"

    @property
    def system(self) -> str:
        return "stepwell"

    async def request(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError(
            "RunContext.model cannot be asked in a stepwell agent: use current_context().complete"
        )


async def run_context(ctx: Context[Any] | ListingContext[Any], deps: object) -> RunContext[Any]:
    messages = await ctx.messages()
    asked_at = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    this_run = messages[asked_at:]
    asked = [p for each in this_run[:1] for p in part_of(each) if isinstance(p, UserPromptPart)]
    replies = sum(each.role == "assistant" for each in this_run)
    return RunContext(
        deps=deps,
        model=_NoModel(),
        usage=RunUsage(),
        prompt=asked[0].content if asked else None,
        messages=_history(messages),
        retries=_retries(this_run),
        max_retries=_DEFAULT_MAX_RETRIES,
        run_step=max(replies, 1),
        run_id=ctx.run_id,
        conversation_id=ctx.conversation_id,
        user_id=ctx.owner,
    )


def _history(messages: Sequence[Message]) -> list[ModelMessage]:
    history: list[ModelMessage] = []
    for message in messages:
        if message.role == "assistant":
            history.append(response_of(message))
        elif history and isinstance(last := history[-1], ModelRequest):
            last.parts = [*last.parts, *part_of(message)]
        else:
            history.append(ModelRequest(part_of(message)))
    return history


def _retries(this_run: Sequence[Message]) -> dict[str, int]:
    """For each tool, in how many turns it has failed since it last worked."""
    failed_in: dict[str, set[int]] = {}
    turn = 0
    for message in this_run:
        turn += message.role == "assistant"
        if message.tool_name and message.is_error:
            failed_in.setdefault(message.tool_name, set()).add(turn)
        elif message.tool_name:
            failed_in[message.tool_name] = failed_in.get(message.tool_name, set()) & {turn}
    return {name: len(turns) for name, turns in failed_in.items() if turns}
