"""What a durable agent cannot keep is refused by name: by `durable`, or else by failing the run."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryImage,
    CallDeferred,
    ExternalToolset,
    FunctionToolset,
    RunContext,
    Tool,
    ToolDefinition,
    ToolReturn,
    UsageLimits,
    capabilities,
)
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, Capability, CapabilityState, Hooks
from pydantic_ai.durable_exec import BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.output import Choice, Choices, PendingModelResponse
from pydantic_ai.run import AgentRunResult

from stepwell.errors import ConfigError
from stepwell.pydantic_ai import durable
from tests.pydantic_ai.agents.comparison import Case, Cases, Seen, call

LOOK = call("look", n=1)
USER = ContextVar("user")


async def anything(*given, **named):
    raise AssertionError("a refused hook must not run")


def having(*own, **settings):
    return Seen([]).agent(capabilities=own, **settings)


def own(**members):
    return type("Own", (AbstractCapability,), members)()


def listening():
    agent = having()
    agent.on_event(anything)
    return agent


class PerRun(FunctionToolset):
    async def for_run(self, ctx):
        return PerRun()


class Engine(BaseDurabilityCapability):
    engine_spec = DurabilityEngineSpec(
        engine_name="Engine", durable_unit_noun="step", durable_container_noun="workflow"
    )
    in_durable_context = False

    def get_durable_operation_backend(self):
        raise AssertionError("a refused engine must not run")

    def for_agent(self, agent):
        return self


def no_annotation(n: int):
    return n


OF_A_CLASS = (
    *("wrap_run", "on_activate", "on_deactivate", "for_run", "compact_history", "get_workspace"),
    *("before_node_run", "after_node_run", "wrap_node_run", "on_node_run_error"),
    *("on_event", "wrap_run_event_stream"),
)
OF_HOOKS = {
    "run": "wrap_run",
    "activate": "on_activate",
    "deactivate": "on_deactivate",
    "before_node_run": "before_node_run",
    "after_node_run": "after_node_run",
    "node_run": "wrap_node_run",
    "node_run_error": "on_node_run_error",
    "event": "on_event",
    "run_event_stream": "wrap_run_event_stream",
}
REFUSED = {
    **{f"Own.{hook}:": lambda hook=hook: having(own(**{hook: anything})) for hook in OF_A_CLASS},
    **{
        f"Hooks.{hook}:": lambda given=given: having(Hooks(**{given: anything}))
        for given, hook in OF_HOOKS.items()
    },
    "on_event:": listening,
    "Own.wrap_run": lambda: having(own(wrap_run=anything).prefix_tools("p")),
    "Own's @on_event": lambda: having(own(hear=capabilities.on_event(anything))),
    "CapabilityState Own.seen": lambda: having(own(seen=CapabilityState(list))),
    "BatchModelRequests": lambda: having(capabilities.BatchModelRequests()),
    "CompactionThreshold": lambda: having(capabilities.CompactionThreshold()),
    "NativeCompaction": lambda: having(capabilities.NativeCompaction()),
    "LocalWorkspace": lambda: having(capabilities.LocalWorkspace(".")),
    "ModelFromCredentials": lambda: Agent(
        capabilities=[capabilities.ModelFromCredentials("a:b", credentials={"a": "UNSET"})]
    ),
    "ProcessEventStream": lambda: having(capabilities.ProcessEventStream(anything)),
    "HandleDeferredToolCalls with a token": lambda: having(
        capabilities.HandleDeferredToolCalls(lambda ctx, requests, token: None)
    ),
    "Engine: a run has one durable engine": lambda: having(Engine()),
    "DynamicCapability with per_run_step": lambda: having(
        capabilities.DynamicCapability(anything, per_run_step=True)
    ),
    "ExternalToolset": lambda: having(
        toolsets=[ExternalToolset([ToolDefinition(name="far")]).prefixed("p")]
    ),
    "PerRun.for_run": lambda: having(toolsets=[PerRun()]),
    "BinaryImage as its output": lambda: having(output_type=BinaryImage),
    "PendingModelResponse as its output": lambda: having(output_type=[str, PendingModelResponse]),
    "no_annotation has no return annotation": lambda: having(output_type=no_annotation),
    "that type as output=": lambda: having(output_type=Choices({"a": Choice(value=lambda: 1)})),
    "not WrapperAgent": lambda: WrapperAgent(having()),
    "needs model=": Agent,
    "deps are a int": lambda: having(deps_type=int),
}


@pytest.fixture
def refusal(app):
    def of(agent, **options):
        with pytest.raises(ConfigError) as raised:
            durable(app, "refused", agent, **options)
        return str(raised.value)

    return of


def test_durable_names_what_it_cannot_keep(refusal):
    for name, make in REFUSED.items():
        assert name in refusal(make())


def test_durable_names_a_bad_option(refusal):
    for name, options in {
        "no instructions=: give the Pydantic AI agent": {"instructions": "Be kind."},
        "takes no colour=": {"colour": "red"},
        "usage_limits must be": {"usage_limits": 5},
        "model must be": {"model": 5},
        "wrap_model must be": {"wrap_model": 5},
        "deps must be a function": {"deps": 5},
        "not yield them": {"deps": lambda context: (yield)},
        "requires_approval=True": {"tool_options": {"look": {"approval": True}}},
        "tool_options must be": {"tool_options": {"look": 5}},
        "names 'lock', but the agent's tools are: look": {"tool_options": {"lock": {}}},
    }.items():
        assert name in refusal(having(), **options)


@dataclass
class Deps:
    basket: list = field(default_factory=list)
    shared: Any = None
    made: datetime = field(default_factory=lambda: datetime.now(UTC))
    client: Any = field(default_factory=asyncio.Event)
    _cache: dict = field(default_factory=dict)


class Counter:
    def __init__(self, context=None):
        self.count = 0


class Settings(BaseModel):
    @cached_property
    def slow(self):
        return 1


class Cat(BaseModel):
    name: str


class Kitten(Cat):
    pass


def doing(action, *own):
    async def act(ctx: RunContext) -> str:
        action(ctx)
        return "acted"

    return lambda seen: seen.agent(tools=[act], capabilities=own, metadata=lambda ctx: {"a": 1})


def returning(value):
    return lambda seen: seen.agent(tools=[Tool(lambda: value, name="act")])


def hooked(**hooks):
    return doing(lambda ctx: None, Hooks(**hooks))


async def set_user(ctx):
    USER.set("Ann")


async def itself(self, ctx):
    return self


def defer(ctx):
    raise CallDeferred


def start_work(ctx):
    ctx.in_flight.start(asyncio.Event().wait, kind="job", name="mail", id="1")


def with_a_subclass(seen):
    agent = seen.agent(output_type=Cat)
    agent.output_validator(lambda cat: Kitten(name=cat.name))
    return agent


def row() -> dict[str, Any]:
    return {"day": date(2020, 1, 1)}


def submitting(seen):
    async def submit(ctx, *, request_context, response):
        await ctx.submit_output("final_result", {"response": 1})
        return response

    return seen.agent(output_type=int, capabilities=[Hooks(after_model_request=submit)])


def enqueuing(seen):
    async def act(ctx: RunContext) -> None:
        ctx.enqueue("Wait!")

    return seen.agent(output_type=int, tools=[act])


def acting(make, **settings):
    return Case(make, [call("act"), "Done."], **settings)


EXTRA = Capability(id="extra", description="More", instructions="Be kind.", defer_loading=True)
FAILING = {
    "ctx.deps.basket": acting(doing(lambda ctx: ctx.deps.basket.append(1)), deps=lambda _: Deps()),
    "ctx.deps.count": acting(doing(lambda ctx: setattr(ctx.deps, "count", 1)), deps=Counter),
    "ctx.deps['a']": acting(hooked(before_run=lambda ctx: ctx.deps.update(a=2)), context={"a": 1}),
    "ctx.metadata": acting(doing(lambda ctx: ctx.metadata.update(a=2))),
    "ctx.messages": acting(doing(lambda ctx: ctx.messages.pop(0))),
    "'mail' in ctx.in_flight": acting(doing(start_work)),
    "ctx.load_capability()": acting(doing(lambda ctx: ctx.load_capability("extra"), EXTRA)),
    "CallDeferred, which act raised": acting(doing(defer)),
    "context variable 'user'": acting(hooked(before_run=set_user)),
    "Hooks.wrap_run": acting(doing(print, lambda ctx: Hooks(run=lambda ctx, handler: handler()))),
    "Own.for_run": acting(doing(print, lambda ctx: own(for_run=itself))),
    "ctx.submit_output()": Case(submitting, [LOOK]),
    "surrogates not allowed": acting(returning(["a\ud800"])),
    "ctx.enqueue()": Case(enqueuing, [[call("final_result", response=1), call("act")]]),
    "a Kitten, would not be": Case(with_a_subclass, [call("final_result", name="Tom")]),
    "a dict, would not be": Case(lambda seen: seen.agent(output_type=row), [call("final_result")]),
    "metadata that act returned": acting(returning(ToolReturn("paid", metadata=object()))),
}


async def test_a_run_fails_by_name_at_what_only_it_can_show(app):
    runs = [case.register(app) for case in FAILING.values()]
    async with app.running():
        seen = await asyncio.gather(*(run() for run in runs))
    outcomes = {name: each.outcomes[0] for name, each in zip(FAILING, seen, strict=True)}
    assert {name: told for name, told in outcomes.items() if name not in str(told)} == {}


async def test_output_gives_the_type_that_the_agent_does_not_tell(app):
    kitten = with_a_subclass(Seen([call("final_result", name="Tom")]))
    number = Seen([call("final_result", n=1)]).agent(output_type=no_annotation)
    agents = durable(app, "a", kitten, output=Cat | Kitten), durable(app, "b", number, output=int)
    async with app.running():
        runs = [await agent.start("Hello") for agent in agents]
        outputs = [(await run.result(timeout=60)).output for run in runs]
    assert outputs == [Kitten(name="Tom"), 1]


async def test_a_conversation_goes_on_after_a_hook_has_recovered(app):
    def crash() -> None:
        raise KeyError("shelf")

    def recovering(seen):
        hooks = Hooks(run_error=lambda ctx, error: AgentRunResult("Sorry."))
        return seen.agent(tools=[crash], capabilities=[hooks])

    limits = UsageLimits(tool_calls_limit=2)
    cases = [
        Case(recovering, [*replies, "Done."], ("Hello", "And now?"), usage_limits=limits)
        for replies in ([[call("crash"), LOOK]], [[LOOK] * 3], [[], []], [LOOK, ValueError()])
    ]
    runs = [case.register(app) for case in cases]
    async with app.running():
        seen = await asyncio.gather(*(run() for run in runs))
    assert [each.outcomes for each in seen] == [["Sorry.", "Done."]] * 4


async def test_deps_that_lose_nothing_raise_no_alarm(app):
    cases, shared, one = Cases(), [], Counter()
    for name, (deps, action) in {
        "a shared list": (lambda _: Deps([float("nan")], shared), lambda it: it.shared.append(1)),
        "shared in a list": (lambda _: Deps([shared]), lambda it: it.basket[0].append(1)),
        "the same deps each time": (lambda _: one, lambda it: vars(it).update(a=1)),
        "a client's own state": (lambda _: Deps(), lambda it: it.client.set()),
        "a private cache": (lambda _: Deps(), lambda it: it._cache.update(a=1)),
        "a cached property": (lambda _: Settings(), lambda it: it.slow),
        "an equal value": (lambda _: Deps(), lambda it: setattr(it, "made", it.made.replace())),
        "a change undone": (lambda _: Deps(), lambda it: (it.basket.append(1), it.basket.pop())),
    }.items():
        make = doing(lambda ctx, action=action: action(ctx.deps))
        cases.add(name, make, [call("act")] * 2, "Done.", deps=deps, shows=["acted"])
    await cases.compare(app)
