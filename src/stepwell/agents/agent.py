"""An agent: a model, its tools and steps, and the agents that it works with."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import timedelta
from functools import partial
from typing import Any, Literal, ParamSpec, Unpack, overload
from weakref import WeakKeyDictionary, WeakValueDictionary

from typing_extensions import TypeVar

from stepwell.agents.approvals.policy import ApprovalPolicy, take_approval_policy
from stepwell.agents.budgets.budget import Budget
from stepwell.agents.budgets.prices import Price
from stepwell.agents.client.agent_client import C, R
from stepwell.agents.client.submission import Trace
from stepwell.agents.composition.delegation import delegate_tool
from stepwell.agents.composition.hand_off import hand_off_tool
from stepwell.agents.composition.run_job import RunJobs
from stepwell.agents.context_window.compaction import Compaction
from stepwell.agents.decorators import (
    Argument,
    EndStepDecorator,
    KeywordsOnly,
    NoArguments,
    Positional,
    StepDecorator,
    Taking,
    ToolDecorator,
)
from stepwell.agents.definition.config import AgentConfig
from stepwell.agents.definition.context_function import OfContext
from stepwell.agents.maintenance.registration import register_maintenance
from stepwell.agents.maintenance.stranded import end_stranded_runs
from stepwell.agents.models import Message, Model
from stepwell.agents.models.descriptions.functions import name_of
from stepwell.agents.options import AgentOptions, StepOptions, ToolOptions, ToolsetOptions
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.loop.loop import Loop, require_loop
from stepwell.agents.steps.tool import Tool
from stepwell.agents.steps.toolset import ForeignToolset, Toolset, as_toolset
from stepwell.agents.steps.user_step import Step, StepFunction, Turn
from stepwell.agents.steps.workers import StepWorkers
from stepwell.agents.trials.candidate import Candidate
from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.app import App, core_of
from stepwell.runtime.settings import Queue

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")
Output = TypeVar("Output", default=Any)

# Steps mostly wait on a model, so many can share a node.
DEFAULT_LIMIT = 100
MAX_NAME_LENGTH = 56

# An app keeps its agents alive, through their services.
_AGENTS: "WeakKeyDictionary[App, WeakValueDictionary[str, Agent[Any, Any]]]" = WeakKeyDictionary()


class Agent(Candidate[C, R]):
    """An LLM agent whose model turns, tool calls and steps run as jobs of `app`.

    It registers workers whose names start with `name` and a dot.

    Args:
        model: A model, "openai:NAME", or a plain or async function of the context that gives one.
        instructions: Text, or such a function that gives text. A run's first turn fixes them.
        context: The type of the value that is stored with each conversation.
        output: The type of a run's result, such as a pydantic model; text by default.
        output_retries: How often the model is asked again for an answer that does not fit.
        budget: The budget of each run that is not given its own.
        prices: Prices by model name. If given, even if empty, every run's cost is counted.
        compaction: When a long conversation is summarised for the model; never by default.
        max_result_length: How many characters of a tool's result the model is shown.
        max_turns: The most model turns in a run.
        max_steps: The most steps of your own in a run.
        queue: The queue of the agent's jobs. A node runs 100 at once, unless the app sets a limit.
        deadline: For how long after its start a run waits out a provider's rate limits.
        deploy_grace: How long a run waits for a node with a tool or step that this node lacks.
        retention: How long a conversation is kept after its last run; for ever by default.
        loop: Takes the turns in place of the built-in loop, as another framework's adapter does.
    """

    @overload
    def __init__(
        self: "Agent[None, Output]",
        app: App,
        name: str,
        *,
        model: Model | str | OfContext[None, Model | str],
        instructions: str | OfContext[None, str | None] | None = None,
        context: None = None,
        output: type[Output] | None = None,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self,
        app: App,
        name: str,
        *,
        model: Model | str | OfContext[C, Model | str],
        instructions: str | OfContext[C, str | None] | None = None,
        context: type[C],
        output: type[R] | None = None,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    def __init__(
        self,
        app: App,
        name: str,
        *,
        model: Model | str | OfContext[Any, Model | str],
        instructions: str | OfContext[Any, str | None] | None = None,
        context: type[Any] | None = None,
        output: type[Any] | None = None,
        output_retries: int = 2,
        budget: Budget | None = None,
        prices: Mapping[str, Price] | None = None,
        compaction: Compaction | None = None,
        max_result_length: int | None = 50_000,
        max_turns: int = 50,
        max_steps: int = 200,
        queue: str = "agents",
        deadline: checks.Duration = timedelta(hours=1),
        deploy_grace: checks.Duration = 120,
        retention: checks.Duration | None = None,
        loop: Loop | None = None,
    ) -> None:
        if not isinstance(app, App):
            raise ConfigError(f"an Agent's first argument is the App, not {type(app).__name__}")
        checks.name("an agent's name", name, MAX_NAME_LENGTH)
        config = AgentConfig(
            name,
            model,
            instructions,
            context,
            checks.integer("max_turns", max_turns, 1),
            checks.integer("max_steps", max_steps, 1),
            checks.seconds("deadline", deadline),
            checks.seconds("deploy_grace", deploy_grace),
            output_type=output,
            output_retries=output_retries,
            budget=budget,
            prices=prices,
            compaction=compaction,
            max_result_length=max_result_length,
        )
        if loop is not None:
            require_loop(loop, compaction)
        core = core_of(app)
        if f"{name}.turn" in core.registry:
            raise ConfigError(f'this app already has an agent named "{name}"')
        keep = None if retention is None else checks.seconds("retention", retention, zero=False)
        self._workers = StepWorkers(app, config, queue, loop)
        super().__init__(app, self._workers.definition, self._workers.services)
        self.turn = Turn(self._definition.jobs.turn)
        self._run_jobs = RunJobs(app, self._sender, queue)
        register_maintenance(app, self._definition, queue, keep, self._end_stranded_runs)
        _AGENTS.setdefault(app, WeakValueDictionary())[name] = self
        core.declared_queues.setdefault(queue, Queue(DEFAULT_LIMIT))

    def new(
        self,
        text: str | Message,
        *,
        context: C | None = None,
        partition: str | None = None,
        owner: str | None = None,
        budget: Budget | None = None,
        trace: Trace = "link",
    ) -> NewJob:
        """Return a job that begins a new conversation, and ends with its first run.

        The run's output is the job's result. If a step returns the job in `Next`, the run is a
        child, and has its parent's context, partition and owner unless they are given here.
        """
        return self._run_jobs.new(text, context, partition, budget, owner).options(trace=trace)

    @overload
    def tool(self, function: Taking[Context[C], P, T], /) -> Callable[P, T]: ...
    @overload
    def tool(self, function: Taking[Argument, P, T], /) -> Callable[P, T]: ...
    @overload
    def tool(self, function: NoArguments, /) -> NoArguments: ...
    @overload
    def tool(self, function: KeywordsOnly[Positional], /) -> Callable[..., Any]: ...  # type: ignore[overload-cannot-match]
    @overload
    def tool(self, /, **options: Unpack[ToolOptions[C]]) -> ToolDecorator[C]: ...
    def tool(self, function: Any = None, /, **options: Any) -> Any:
        """Offer a function to the model as a tool, described by its signature and docstring.

        The function may take a `Context` first. A call gets 3 attempts of 10 minutes each, unless
        `max_attempts` or `timeout` says otherwise, and then the model is told of the failure.
        """

        def register(function: F) -> F:
            name = _name_of(function, options, "tool")
            self._offer(partial(Tool, function), name, options)
            return function

        return register if function is None else register(function)

    def tools_from(
        self, toolset: Toolset[C] | ForeignToolset, /, **options: Unpack[ToolsetOptions[C]]
    ) -> None:
        """Offer the tools of an `MCPServer`, of a toolset of Pydantic AI, or of your own `Toolset`.

        An approval rule may name `tool`, `arguments` and `ctx`.
        """
        source = as_toolset(toolset)
        if named := options.keys() & {"name", "aliases", "description"}:
            raise ConfigError(f"tools_from takes no {min(named)}=, since the toolset gives those")
        given = dict(options)
        may_ask = getattr(source, "asks_for_approval", False)
        self._workers.add_toolset(source, take_approval_policy(given, tool_may_ask=may_ask), given)

    def delegate_to(
        self, agent: "Agent[C, Any] | Agent[None, Any]", /, **options: Unpack[ToolOptions[C]]
    ) -> None:
        """Offer another agent as a tool, under that agent's name. Each call starts a child run."""
        self._require_partner(agent)
        name = options.get("name") or agent.name
        self._offer(partial(delegate_tool, agent._sender), name, options, delegates=True)

    def hand_off_to(
        self, agent: "Agent[C, R] | Agent[None, R]", /, **options: Unpack[ToolOptions[C]]
    ) -> None:
        """Offer the tool `transfer_to_NAME`, which hands the conversation over to `agent`."""
        self._require_partner(agent)
        name = options.get("name") or f"transfer_to_{agent.name}"
        self._offer(partial(hand_off_tool, self._config, agent._config), name, options)
        self._definition.add_recipient(name, agent._definition)

    @overload
    def step(self, function: StepFunction[C, P], /) -> Step[P]: ...
    @overload
    def step(
        self, /, *, on: Literal["message", "answer"] | None = None, **options: Unpack[StepOptions]
    ) -> StepDecorator[C]: ...
    @overload
    def step(
        self, /, *, on: Literal["end"], **options: Unpack[StepOptions]
    ) -> EndStepDecorator[C]: ...
    def step(self, function: Any = None, /, *, on: str | None = None, **options: Any) -> Any:
        """Register a step, which takes a `Context` first and has a tool's attempts and timeout.

        With `on="message"` the step begins each run. With `on="answer"` it checks each reply that
        has no tool calls. Any step also runs when another step returns `Next(step.new(...))`.

        The exception is the step with `on="end"`. It runs once after each run, however that ended,
        and takes the run's `RunInfo` second.
        """
        if on is not None:
            checks.one_of("value of on", on, ("message", "answer", "end"))

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            name = _name_of(function, options, "step")
            if on == "end":
                self._workers.add_end_step(function, options)
                return function
            return self._workers.add_step(function, name, on, options)

        return register if function is None else register(function)

    def override(self, *, model: Model | str) -> AbstractContextManager[None]:
        """For tests: while the `with` block lasts, `model` answers all of this agent's model calls.

        That holds on every node and thread of this process. Sub-agents keep their own models.
        """
        return self._definition.override.setting(self._config.as_model(model))

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def _offer(
        self,
        make: Callable[[str, str | None, ApprovalPolicy], Tool],
        name: str,
        given: Mapping[str, Any],
        *,
        delegates: bool = False,
    ) -> None:
        options = dict(given)
        approval_policy = take_approval_policy(options)
        tool = make(name, options.pop("description", None), approval_policy)
        self._workers.add_tool(tool, options, delegates=delegates)

    def _require_partner(self, agent: "Agent[Any, Any]") -> None:
        if not isinstance(agent, Agent) or agent.app is not self.app:
            raise ConfigError(f"{self.name} can work only with an Agent of its own app")
        if agent._config.context_type not in (None, self._config.context_type):
            raise ConfigError(
                f"{agent.name} is given {self.name}'s context, so it needs that type or none"
            )

    async def _end_stranded_runs(self) -> float:
        return await end_stranded_runs(self._database, self.name)


def agents_of(app: App) -> dict[str, Agent[Any, Any]]:
    """The agents that have been defined on an app, by name."""
    return dict(_AGENTS.get(app, {}))


def _name_of(function: object, options: dict[str, Any], kind: str) -> str:
    if isinstance(function, Agent):
        raise ConfigError(f"a {kind} must be a function: offer an agent with delegate_to")
    if not callable(function):
        raise ConfigError(f"a {kind} must be a function; options go by name, not {function!r}")
    return str(options.get("name") or name_of(function))
