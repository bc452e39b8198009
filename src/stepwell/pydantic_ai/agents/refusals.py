"""What a Pydantic AI agent may have that would not work the same across jobs."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

from pydantic_ai import Agent, capabilities
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityState,
    CombinedCapability,
    DynamicCapability,
    Hooks,
    WrapperCapability,
)
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.toolsets import ExternalToolset

from stepwell.errors import ConfigError
from stepwell.pydantic_ai.toolsets.nesting import toolsets_in

_SPANS_JOBS = "no process sees a whole run. Use before_run, after_run or on_run_error"
_OF_NODES = "the node that runs tools is split among jobs. Use the hooks of requests and of tools"
_OF_EVENTS = "no process sees all of a run's events. Read them with the durable agent's events()"
_IN_MEMORY = "what it keeps for a run would begin again in each job. Keep that in the database"
_UNMETERED = "it calls the model where no budget sees it. Use a history processor"
_IN_ONE_JOB = "a tool's job would not get its step's capabilities. Use a dynamic toolset"
_OF_WORKSPACES = "the next job may run on another machine"

_HOOKS = {
    **dict.fromkeys(("wrap_run", "on_activate", "on_deactivate"), _SPANS_JOBS),
    **dict.fromkeys(
        ("before_node_run", "after_node_run", "wrap_node_run", "on_node_run_error"), _OF_NODES
    ),
    **dict.fromkeys(("on_event", "wrap_run_event_stream"), _OF_EVENTS),
    "for_run": _IN_MEMORY,
    "get_workspace": _OF_WORKSPACES,
}
_BUILT_IN: dict[type, str] = {
    BaseDurabilityCapability: "a run has one durable engine. Remove it",
    capabilities.BatchModelRequests: "it sends requests where no budget sees them",
    capabilities.CompactionThreshold: _UNMETERED,
    capabilities.LocalWorkspace: _OF_WORKSPACES,
    capabilities.ModelFromCredentials: "it opens a model for a whole run. Use SelectModel",
    capabilities.ProcessEventStream: _OF_EVENTS,
}
_DO_NOT_COMPACT = [
    kind.compact_history for kind in (AbstractCapability, CombinedCapability, WrapperCapability)
]
_ALL_HOOKS = [name for name, value in vars(AbstractCapability).items() if inspect.isfunction(value)]


def check_agent(agent: object) -> None:
    if not isinstance(agent, Agent):
        raise ConfigError(f"durable takes a pydantic_ai.Agent, not {type(agent).__name__}")
    # Beside its root capability, an agent has one that holds the functions of `@agent.on_event`.
    own = [each for each in vars(agent).values() if isinstance(each, AbstractCapability)]
    problems = [problem for each in own for problem in _of_capabilities(each)]
    answers_deferred = handles_deferred_calls(agent.root_capability)
    for toolset in (each for top in agent.toolsets for each in toolsets_in(top)):
        name = type(toolset).__name__
        if isinstance(toolset, ExternalToolset) and not answers_deferred:
            problems.append(f"{name}: nothing outside a run answers its calls. Use function tools")
        if _is_users(type(toolset).for_run):
            problems.append(f"{name}.for_run: {_IN_MEMORY}")
    _refuse(problems)


def check_run(root: AbstractCapability[Any]) -> None:
    """Some capabilities are known only now: those that a function gives, or that came later."""
    _refuse(list(_of_capabilities(root)))


def handles_deferred_calls(root: AbstractCapability[Any]) -> bool:
    return "handle_deferred_tool_calls" in hooks_in(root) or any(
        isinstance(each, capabilities.HandleDeferredToolCalls) for each in capabilities_in(root)
    )


def hooks_in(root: AbstractCapability[Any]) -> set[str]:
    """The hooks that run code from outside Pydantic AI."""
    return {hook for each in capabilities_in(root) for hook in _hooks_of(each)}


def capabilities_in(root: AbstractCapability[Any]) -> Iterator[AbstractCapability[Any]]:
    yield root
    if isinstance(root, WrapperCapability):
        yield from capabilities_in(root.wrapped)
    elif isinstance(root, CombinedCapability):
        for each in root.capabilities:
            yield from capabilities_in(each)


def _refuse(problems: list[str]) -> None:
    if problems:
        listed = "; ".join(dict.fromkeys(problems))
        raise ConfigError(f"a durable agent cannot have {listed}")


def _of_capabilities(root: AbstractCapability[Any]) -> Iterator[str]:
    for each in capabilities_in(root):
        kind, hooks = type(each), _hooks_of(each)
        name = kind.__name__
        yield from (f"{name}: {why}" for base, why in _BUILT_IN.items() if isinstance(each, base))
        yield from (f"{name}.{hook}: {why}" for hook, why in _HOOKS.items() if hook in hooks)
        if isinstance(each, DynamicCapability) and each.per_run_step:
            yield f"{name} with per_run_step: {_IN_ONE_JOB}"
        # Of these, only one whose handler takes a token asks for a place among the capabilities.
        if isinstance(each, capabilities.HandleDeferredToolCalls) and each.get_ordering():
            yield f"{name} with a token: it waits inside a job. Let approve() and deny() answer"
        if kind.compact_history not in _DO_NOT_COMPACT:
            yield f"{name}.compact_history: {_UNMETERED}"
        if _is_users(kind) and not isinstance(each, WrapperCapability | CombinedCapability):
            if each.has_on_event and "on_event" not in hooks:
                yield f"{name}'s @on_event: {_OF_EVENTS}"
            for field, value in inspect.getmembers_static(kind):
                if isinstance(value, CapabilityState):
                    yield f"the CapabilityState {name}.{field}: {_IN_MEMORY}"


def _hooks_of(capability: AbstractCapability[Any]) -> set[str]:
    kind, hooks = type(capability), set[str]()
    if _is_users(kind):
        hooks = {name for name in _ALL_HOOKS if _is_users(getattr(kind, name))}
    if isinstance(capability, Hooks):  # Only its repr tells which functions it has been given.
        hooks |= set(re.findall(r"'_?(\w+)':", Hooks.__repr__(capability)))
    return hooks


def _is_users(definition: Any) -> bool:
    return definition.__module__.partition(".")[0] not in ("pydantic_ai", "stepwell")
