"""A toolset of Pydantic AI's, whose whole life cycle takes place in each job that uses it."""

import asyncio
import inspect
import json
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Generic, overload

from pydantic import ValidationError
from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed, UserError
from pydantic_ai.messages import InstructionPart, ToolCallPart
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets import AbstractToolset
from typing_extensions import TypeVar

from stepwell.agents import (
    Context,
    ListingContext,
    NeedsApproval,
    OfContext,
    ToolError,
    ToolListing,
)
from stepwell.errors import ConfigError
from stepwell.pydantic_ai.context import in_context
from stepwell.pydantic_ai.toolsets.definitions import name_of, refuse_unsupported, spec_of
from stepwell.pydantic_ai.toolsets.results import result_of
from stepwell.pydantic_ai.toolsets.run_context import run_context

C = TypeVar("C", default=Any, contravariant=True)
D = TypeVar("D")


class PydanticToolset(Generic[C]):
    """A toolset of Pydantic AI for `tools_from`, which needs this class only for its options.

    Args:
        deps: A function of the conversation's context, plain or async, that gives
            `RunContext.deps` in each job. By default they are the context itself.
        name: What tells it from the agent's other toolsets. By default this is its outermost `id`
            or prefix, or else "pydantic".
    """

    asks_for_approval = True

    @overload
    def __init__(self, toolset: AbstractToolset[C], *, name: str | None = None) -> None: ...
    @overload
    def __init__(
        self, toolset: AbstractToolset[D], *, deps: OfContext[C, D], name: str | None = None
    ) -> None: ...
    def __init__(
        self,
        toolset: AbstractToolset[Any],
        *,
        deps: OfContext[C, Any] | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(toolset, AbstractToolset):
            raise ConfigError(
                f"{type(toolset).__name__} is not a toolset of Pydantic AI: put tools in a "
                "FunctionToolset, and a function that makes a toolset in a DynamicToolset"
            )
        if not (deps is None or callable(deps)):
            raise ConfigError(f"deps must be a function of the context, not {type(deps).__name__}")
        refuse_unsupported(toolset)
        self.name = name_of(toolset) if name is None else name
        self._toolset = toolset
        self._deps = deps

    async def listing(self, ctx: ListingContext[C]) -> ToolListing:
        """List the tools and instructions, as for a run's first request."""
        async with self._opened(ctx) as (tools, run):
            given = await tools.toolset.get_instructions(run)
        parts = [given] if isinstance(given, str | InstructionPart) else given or ()
        texts = (each if isinstance(each, str) else each.content for each in parts)
        return ToolListing(
            [spec_of(each) for each in tools.tool_defs],
            "\n\n".join(filter(str.strip, texts)) or None,
            [each.name for each in tools.tool_defs if each.sequential],
        )

    async def coerce(self, ctx: Context[C], tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments as the tool would get them, so that "true" cannot evade a rule."""
        with in_context(ctx), _in_our_terms(tool):
            async with self._opened(ctx) as (tools, _):
                validated = await tools.validate_tool_call(
                    _call_part(ctx, tool, arguments), wrap_validation_errors=False
                )
            if isinstance(validated.deferral, ApprovalRequired):
                raise validated.deferral  # If the rule asked instead, the metadata would be lost.
        return validated.validated_args or {}

    async def call(self, ctx: Context[C], tool: str, arguments: dict[str, Any]) -> object:
        """Make one attempt at a call, which Pydantic AI validates and runs."""
        with in_context(ctx), _in_our_terms(tool):
            async with self._opened(ctx) as (tools, _):
                returned = await tools.handle_call(
                    _call_part(ctx, tool, arguments),
                    approved=ctx.approved,
                    wrap_validation_errors=False,
                )
        return result_of(tool, returned)

    def __repr__(self) -> str:
        return f"<PydanticToolset {self.name}>"

    @asynccontextmanager
    async def _opened(
        self, ctx: Context[C] | ListingContext[C]
    ) -> AsyncIterator[tuple[ToolManager[Any], RunContext[Any]]]:
        try:
            run = await run_context(ctx, await self._deps_for(ctx.context))
            toolset = await self._toolset.for_run(run)
            await toolset.__aenter__()
            try:
                yield await ToolManager(toolset).for_run_step(run), run
            finally:  # Unlike `async with`, this lets no toolset swallow a request for approval.
                await toolset.__aexit__(*sys.exc_info())
        except UserError as error:
            raise _not_retried(error.message) from error

    async def _deps_for(self, context: C) -> object:
        if self._deps is None:
            return context
        if inspect.iscoroutinefunction(self._deps):
            return await self._deps(context)
        made = await asyncio.to_thread(self._deps, context)
        return await made if inspect.iscoroutine(made) else made


def _call_part(ctx: Context[Any], tool: str, arguments: dict[str, Any]) -> ToolCallPart:
    assert ctx.tool_call is not None
    # As JSON, since a strict field takes a date or a tuple only from that.
    return ToolCallPart(tool, json.dumps(arguments), ctx.tool_call.id)


@contextmanager
def _in_our_terms(tool: str) -> Iterator[None]:
    try:
        yield
    except (ModelRetry, ToolFailed) as error:
        raise ToolError(error.message) from error
    except ValidationError as error:
        # No value is quoted, since the error may be about data that the model has not seen.
        problems = (
            ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]]))
            for each in error.errors()
        )
        raise ToolError(f"{tool}: {'; '.join(problems)}") from error
    except ApprovalRequired as error:
        raise NeedsApproval(error.metadata or None) from error
    except CallDeferred as error:
        raise _not_retried(
            f"{tool} raised CallDeferred, which tools_from does not support: to wait for a result "
            "from outside, use current_context().signal"
        ) from error


def _not_retried(message: str) -> ConfigError:
    error = ConfigError(message)
    error.retryable = False
    return error
