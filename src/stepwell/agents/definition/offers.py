"""An agent's tools and toolsets, and which of them a run is offered."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from stepwell.agents.definition.context_function import ContextFunction
from stepwell.agents.definition.listing import ListingContext, ToolListing, ask_for_listing
from stepwell.agents.errors import ContextFunctionError, StepMisuse
from stepwell.agents.models import ToolCall, ToolSpec
from stepwell.agents.runs.prompt_snapshot import PromptSnapshot, SnapshotTool
from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.jobs.new_job import NewJob

Condition: TypeAlias = ContextFunction[bool]
"""A tool's `when=`."""


class Exposure(NamedTuple):
    """Which runs have a tool, and whether end users see its arguments and results."""

    when: Condition | None
    show: bool


class OfferedTool(NamedTuple):
    describe: Callable[[], ToolSpec]
    """Called lazily, since a tool's annotations may name classes that are defined later."""
    check: Callable[[ToolCall], object]
    """Raises `InvalidInput` for a call whose arguments the tool does not take."""
    job: NewJob
    aliases: Collection[str]
    exposure: Exposure
    delegates: bool
    """Whether a call starts a child run, and waits for it."""
    sequential: bool


class OfferedToolset(NamedTuple):
    name: str
    listing: Callable[[ListingContext], Awaitable[ToolListing]]
    job: NewJob
    exposure: Exposure
    sequential: bool


class Offer(NamedTuple):
    """What one run is offered."""

    hidden: frozenset[str]
    """The agent's own tools that the run does not get."""
    listed: list[SnapshotTool]
    """The tools of toolsets."""
    instructions: list[str | None]
    """Those of the toolsets."""


class Verdicts:
    """The conditions' answers for one context. A function that tools share is called once."""

    def __init__(self, read_context: Callable[[], Any]) -> None:
        self._read_context = read_context
        self._known: dict[int, bool] = {}

    async def allow(self, when: Condition | None) -> bool:
        if when is None:
            return True
        if (key := id(when.function)) not in self._known:
            self._known[key] = False  # It stands if the function raises.
            self._known[key] = await when.ask(self._read_context)
        return self._known[key]


class Offers:
    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.tools: dict[str, OfferedTool] = {}
        self.toolsets: dict[str, OfferedToolset] = {}
        self._conditions: dict[str, Condition] = {}
        self._aliases: dict[str, OfferedTool] = {}

    def add_tool(self, name: str, tool: OfferedTool) -> None:
        self.tools[name] = tool
        self._aliases.update(dict.fromkeys(tool.aliases, tool))
        if tool.exposure.when is not None:
            self._conditions[name] = tool.exposure.when

    def tool_of(self, tool_name: str, snapshot: PromptSnapshot) -> OfferedTool | None:
        """The agent's own tool that would answer a call by this name today."""
        if tool_name in snapshot.toolsets:
            return None
        return self.tools.get(tool_name) or self._aliases.get(tool_name)

    def toolset_of(self, tool_name: str, snapshot: PromptSnapshot) -> OfferedToolset | None:
        """The toolset that listed the tool, if this node has it. No other may answer for it."""
        return self.toolsets.get(snapshot.toolset_of(tool_name) or "")

    def exposure_of(self, tool_name: str, snapshot: PromptSnapshot) -> Exposure:
        """The exposure of whatever would answer a call by this name today."""
        found = self.tool_of(tool_name, snapshot) or self.toolset_of(tool_name, snapshot)
        return Exposure(None, False) if found is None else found.exposure

    def is_taken(self, tool_name: str) -> bool:
        """Whether a job named after this tool would reach one of these tools or toolsets."""
        is_own = tool_name in self.tools or tool_name in self._aliases
        return is_own or any(tool_name.startswith(f"{name}__") for name in self.toolsets)

    def worker_of(self, tool_name: str, toolset: str | None) -> str:
        """The worker of a call. It names the toolset, unless the tool's own name does."""
        return ".".join(filter(None, [self._agent, "tool", toolset, tool_name]))

    async def for_run(self, ctx: ListingContext) -> Offer:
        """A hidden toolset is not asked for its tools, so nothing connects to it."""
        verdicts = Verdicts(lambda: ctx.context)
        hidden = [name for name, when in self._conditions.items() if not await verdicts.allow(when)]
        offer = Offer(frozenset(hidden), [], [])
        listed_by: dict[str, str] = {}
        for toolset in self.toolsets.values():
            if not await verdicts.allow(toolset.exposure.when):
                continue
            listing = await ask_for_listing(toolset.name, toolset.listing, ctx)
            offer.instructions.append(listing.instructions)
            for spec in listing.specs:
                if spec.name in self.tools:
                    continue
                if (first := listed_by.setdefault(spec.name, toolset.name)) != toolset.name:
                    raise StepMisuse(
                        f'the toolsets "{first}" and "{toolset.name}" both list a tool named '
                        f"{spec.name}: rename it in one of them"
                    )
                offer.listed.append(self._listed(toolset, spec, spec.name in listing.sequential))
        return offer

    def _listed(self, toolset: OfferedToolset, spec: ToolSpec, sequential: bool) -> SnapshotTool:
        owner = None if spec.name.startswith(f"{toolset.name}__") else toolset.name
        if len(worker := self.worker_of(spec.name, owner)) > checks.MAX_NAME_LENGTH:
            raise StepMisuse(
                f"the worker {worker} has over {checks.MAX_NAME_LENGTH} characters: shorten the "
                "name of the tool or of its toolset"
            )
        return SnapshotTool(spec, toolset.job.queue, owner, sequential or toolset.sequential)

    async def still_allowed(self, snapshot: PromptSnapshot, verdicts: Verdicts) -> list[str]:
        """Those of a run's tools that may run now. One whose condition fails is left out."""
        allowed = []
        for name in snapshot.tool_queues:
            with suppress(ContextFunctionError, StepMisuse):
                if await verdicts.allow(self.exposure_of(name, snapshot).when):
                    allowed.append(name)
        return allowed


def take_exposure(options: dict[str, Any], tool: str) -> Exposure:
    """Remove `when` and `show` from a tool's options, and check them."""
    when, show = options.pop("when", None), take_flag(options, "show", tool)
    if when is None:
        return Exposure(None, show)
    if not callable(when):
        raise ConfigError(f"{tool}: when must be a function of the context, not {when!r}")
    what = f"{tool}'s when function"
    return Exposure(ContextFunction(when, what, partial(_as_verdict, what)), show)


def take_flag(options: dict[str, Any], option: str, tool: str) -> bool:
    """Remove an option that is false by default, and check it."""
    if not isinstance(value := options.pop(option, False), bool):
        raise ConfigError(f"{tool}: {option} must be True or False, not {type(value).__name__}")
    return value


def _as_verdict(what: str, value: object) -> bool:
    # A method that was not called is true, and so is a coroutine that was not awaited.
    if not isinstance(value, bool):
        got = "None" if value is None else type(value).__name__
        raise ConfigError(f"{what} must return True or False, not {got}")
    return value
