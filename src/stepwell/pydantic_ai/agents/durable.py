"""`durable`: a Pydantic AI agent as an agent of ours."""

import inspect
import re
from collections.abc import Mapping
from typing import Any, NoReturn, TypedDict, Unpack, overload

import pydantic_ai
from pydantic_ai.models import Model
from pydantic_ai.usage import UsageLimits
from typing_extensions import TypeVar

from stepwell import App, Cancel, Duration, Snooze
from stepwell.agents import (
    Agent,
    Budget,
    CallOptions,
    LoopCall,
    LoopTurn,
    OfContext,
    Price,
    ToolResult,
)
from stepwell.errors import ConfigError
from stepwell.pydantic_ai.agents import refusals
from stepwell.pydantic_ai.agents.output_type import OutputType
from stepwell.pydantic_ai.agents.steps.call import CallStep
from stepwell.pydantic_ai.agents.steps.metering import WrapModel
from stepwell.pydantic_ai.agents.steps.turn import TurnStep
from stepwell.pydantic_ai.agents.steps.visit import Durable
from stepwell.pydantic_ai.models.clients import ModelPerLoop
from stepwell.pydantic_ai.models.model import PydanticModel

C = TypeVar("C")
D = TypeVar("D")
R = TypeVar("R")

_NO_LIMIT = 2**31 - 1
_THEIRS = {
    "instructions": "instructions",
    "output_retries": "retries",
    "compaction": "a history processor",
    "max_result_length": "a history processor",
}


class DurableOptions(TypedDict, total=False):
    """What `durable` takes beside its types: these, and the options that `Agent` describes.

    Attributes:
        usage_limits: As for `agent.run`. Without these or `max_turns`, a run has 50 requests.
        model: As for `agent.run`: a model of Pydantic AI's, in place of the agent's own.
        wrap_model: Puts something of ours, such as `RateLimited`, around each request's model.
        output: The type of a run's result, if it does not follow from the agent's `output_type`.
        tool_options: The `CallOptions` of tools by their names, and under "*" those of every tool.
    """

    usage_limits: UsageLimits | None
    model: Model | str | None
    wrap_model: WrapModel | None
    output: Any
    tool_options: Mapping[str, CallOptions]
    budget: Budget | None
    prices: Mapping[str, Price] | None
    max_turns: int
    max_steps: int
    queue: str
    deadline: Duration
    deploy_grace: Duration
    retention: Duration | None


@overload
def durable(
    app: App,
    name: str,
    agent: pydantic_ai.Agent[D, R],
    *,
    context: None = None,
    deps: OfContext[None, D] | None = None,
    **options: Unpack[DurableOptions],
) -> Agent[None, R]: ...
@overload
def durable(
    app: App,
    name: str,
    agent: pydantic_ai.Agent[D, R],
    *,
    context: type[C],
    deps: OfContext[C, D] | None = None,
    **options: Unpack[DurableOptions],
) -> Agent[C, R]: ...
def durable(
    app: App,
    name: str,
    agent: pydantic_ai.Agent[Any, Any],
    *,
    context: type[Any] | None = None,
    deps: OfContext[Any, Any] | None = None,
    **options: Any,
) -> Agent[Any, Any]:
    """Run a Pydantic AI agent on `app`, with a job for each model request and each tool call.

    Raises `ConfigError`, with its name, for anything of the agent's that jobs could not keep.

    Args:
        context: The type of the value that is stored with each conversation.
        deps: Makes the agent's dependencies from that value, in each job. By default it is them.
    """
    refusals.check_agent(agent)
    _check_options(options)
    _check_deps(name, agent, context, deps)
    limits, model = options.pop("usage_limits", None), options.pop("model", None)
    if limits is None and "max_turns" in options:
        limits = UsageLimits(request_limit=None)
    output = OutputType(agent.output_type, options.pop("output", None))
    tools = _options_by_tool(agent, options.pop("tool_options", {}))
    wrap_model = options.pop("wrap_model", None)
    given = None if model is None else ModelPerLoop(model)
    own = ModelPerLoop(agent.model) if isinstance(agent.model, Model) else None
    loop = _Loop(Durable(name, agent, deps, given, own, wrap_model, limits, output, tools))
    settings: dict[str, Any] = {"max_turns": _NO_LIMIT, **options, "context": context}
    return Agent(
        app,
        name,
        model=_model_for_steps(name, agent, model),
        output=output.annotation,
        loop=loop,
        **settings,
    )


class _Loop:
    def __init__(self, given: Durable) -> None:
        self._given = given
        self.tools = given.tools

    async def turn(self, turn: LoopTurn[Any], /) -> None:
        await TurnStep(self._given, turn).take()

    async def call(self, call: LoopCall[Any], /) -> ToolResult | Snooze | Cancel | None:
        return await CallStep(self._given, call).answer()


def _check_options(options: Mapping[str, Any]) -> None:
    for option in options.keys() - DurableOptions.__annotations__:
        advice = f": give the Pydantic AI agent {_THEIRS[option]}" if option in _THEIRS else ""
        raise ConfigError(f"durable takes no {option}={advice}")
    if not isinstance(limits := options.get("usage_limits"), UsageLimits | None):
        raise ConfigError(f"usage_limits must be a UsageLimits, not {type(limits).__name__}")
    if not isinstance(model := options.get("model"), Model | str | None):
        raise ConfigError(
            f"model must be one of Pydantic AI's, not {type(model).__name__}. In a test, give a "
            "model of stepwell's to the durable agent's override()"
        )
    if not (options.get("wrap_model") is None or callable(options["wrap_model"])):
        raise ConfigError("wrap_model must be a function that takes a model and gives one")


def _check_deps(name: str, agent: pydantic_ai.Agent[Any, Any], context: Any, deps: Any) -> None:
    wanted, given = agent.deps_type, type(None) if context is None else context
    if deps is not None:
        unwrapped = inspect.unwrap(deps)
        if inspect.isgeneratorfunction(unwrapped) or inspect.isasyncgenfunction(unwrapped):
            raise ConfigError(
                f"{name}: deps must return the dependencies, and not yield them. Open a client "
                "once, as a resource of the app, and have deps hand it out"
            )
        try:
            inspect.signature(deps).bind(None)
        except TypeError:
            raise ConfigError(
                f"{name}: deps must be a function of the context, such as lambda context: Deps(...)"
            ) from None
    elif inspect.isclass(wanted) and inspect.isclass(given) and wanted not in given.__mro__:
        raise ConfigError(
            f"{name}: the agent's deps are a {wanted.__name__}, so durable needs deps=, a function "
            "that makes them from the context"
        )


def _options_by_tool(
    agent: pydantic_ai.Agent[Any, Any], given: Mapping[str, CallOptions]
) -> dict[str, dict[str, Any]]:
    """A tool that is known now gets a worker, by which other nodes learn that this one has it."""
    if not isinstance(given, Mapping) or not all(isinstance(v, Mapping) for v in given.values()):
        raise ConfigError('tool_options must be like {"refund": {"approver": "user"}}')
    if any("approval" in options for options in given.values()):
        raise ConfigError("tool_options takes no approval: give the tool requires_approval=True")
    plain = [each for each in agent.toolsets if isinstance(each, pydantic_ai.FunctionToolset)]
    known = [
        name for each in plain for name in each.tools if re.fullmatch(r"[\w-]{1,64}", name, re.A)
    ]
    if len(plain) == len(agent.toolsets) and (strays := given.keys() - {"*", *known}):
        raise ConfigError(
            f"tool_options names {min(strays)!r}, but the agent's tools are: {', '.join(known)}"
        )
    return {name: {**given.get("*", {}), **given.get(name, {})} for name in ("*", *known, *given)}


def _model_for_steps(name: str, agent: pydantic_ai.Agent[Any, Any], given: Any) -> Any:
    """The model that `ctx.complete` asks."""
    if (model := given or agent.model) is not None:
        return PydanticModel(model)
    if agent.root_capability.get_model() is None:
        raise ConfigError(f"{name}: the agent has no model, so durable needs model=")

    def no_model(context: object) -> NoReturn:
        raise ConfigError(f"{name} selects a model for each request, so ctx.complete needs model=")

    return no_model
