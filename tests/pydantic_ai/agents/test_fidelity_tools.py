"""Tools, their results, retries and approvals, plainly and through stepwell."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

from pydantic import BaseModel, Field
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ImageUrl,
    ModelRetry,
    RunContext,
    SystemPromptPart,
    Tool,
    ToolFailed,
    ToolReturn,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, PrepareTools

from tests.pydantic_ai.agents.comparison import Cases, call

case = Cases()
LOOK = call("look", n=1)
TWICE = ("Hello", "And now?")


class Order(BaseModel):
    order_id: int = Field(alias="orderId")


PNG = BinaryContent(b"\x89PNG\xff\xfe", media_type="image/png")
RESULTS = {
    "nothing": (None, "null"),
    "empty text": ("", '"content": ["", '),
    "text like JSON": ('{"a": 1}', "a"),
    "a model": (Order(orderId=1), "orderId"),
    "a time": ({"at": datetime(2030, 1, 2, tzinfo=UTC), 1: Decimal("1.50")}, "2030-01-02"),
    "not a number": ([float("nan"), float("inf"), 1e300, 2**70], "1e+300"),
    "only a time": (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02"),
    "a model and a file": ([Order(orderId=1), PNG], "orderId"),
    "a NUL": ({"a\0": "b\0"}, r"b\u0000"),
    "text with a NUL": ("a\0b", r"a\u0000b"),
    "a lone surrogate": ("a\ud800", r"a\ud800"),
    "bytes": (b"\xff\x00", "_wA="),
    "a long text": ("long " * 200_000, "long long"),
    "a file": (PNG, "image/png"),
    "an empty file": (BinaryContent(b"", media_type="text/plain"), "text/plain"),
    "files among values": (["a", PNG, {"b": PNG}], "image/png"),
    "a URL": (ImageUrl("https://example.com/a.png", vendor_metadata={"detail": "low"}), "low"),
    "content and metadata": (ToolReturn(1, content=["see", PNG], metadata={"k": None}), "see"),
}
for name, (value, shown) in RESULTS.items():
    make = lambda seen, value=value: seen.agent(tools=[Tool(lambda: value, name="get")])  # noqa: E731
    case.add(f"returns {name}", make, call("get"), "Done.", prompts=TWICE, shows=[shown])


def raising(error, tool_retries=None, **settings):
    def make(seen):
        def risky(ctx: RunContext, ok: bool = False) -> str:
            seen.note((ctx.retry, ctx.max_retries, ctx.last_attempt))
            if not ok:
                raise error
            return "fine"

        return seen.agent(tools=[Tool(risky, max_retries=tool_retries)], **settings)

    return make


AGAIN, RISKY, FINE = ModelRetry("again"), call("risky"), call("risky", ok=True)
SPENT = "ToolRetriesExceeded"
case.add("default retries", raising(AGAIN), RISKY, fails=SPENT, shows=["(1, 1, True)"])
case.add("agent's retries", raising(AGAIN, retries=3), RISKY, fails=SPENT, shows=["(3, 3, True)"])
case.add("tool's retries", raising(AGAIN, 2, retries=5), RISKY, fails=SPENT, shows=["(2, 2,"])
case.add("success resets", raising(AGAIN), RISKY, FINE, RISKY, LOOK, "Done.", shows=["again"])
case.add("another tool does not reset", raising(AGAIN), RISKY, LOOK, RISKY, fails=SPENT)
case.add("unknown tool", raising(AGAIN), call("made_up"), fails=SPENT, shows=["Unknown tool"])
case.add("failed", raising(ToolFailed("sold out")), RISKY, RISKY, RISKY, "Done.", shows=["sold"])
case.add("exception", raising(KeyError("shelf")), RISKY, fails="KeyError: 'shelf'")


@case(call("hang"), "Done.", shows=["Timed out"])
def timeout(seen):
    async def hang() -> None:
        await asyncio.Event().wait()

    return seen.agent(tools=[Tool(hang, timeout=0.01)])


@case([call("meet", n=n) for n in range(3)], "Done.", shows=["met 2"])
def parallel_calls_overlap(seen):
    everyone = asyncio.Barrier(3)

    async def meet(n: int) -> str:
        await asyncio.wait_for(everyone.wait(), 30)
        return f"met {n}"

    return seen.agent(tools=[meet])


def taking_turns(seen, sequential=False, **settings):
    async def work(n: int) -> None:
        seen.note(f"begin {n}")
        await asyncio.sleep(0.03 - n / 100)  # Time for a call that should wait to overtake.
        seen.note(f"end {n}")

    return seen.agent(tools=[Tool(work, sequential=sequential)], **settings)


WORK = [call("work", n=n) for n in range(3)]


@case([WORK[0], LOOK, *WORK[1:]], "Done.", shows=["'end 0', 'looked at 1', 'begin 1', 'end 1'"])
def sequential_calls_keep_their_order(seen):
    return taking_turns(seen, sequential=True)


@case(WORK, "Done.", shows=["'end 0', 'begin 1', 'end 1', 'begin 2'"])
def max_tool_concurrency(seen):
    return taking_turns(seen, max_tool_concurrency=1)


@case([call("meet", n=n) for n in range(4)], "Done.", in_order=False, shows=["met 3"])
def two_at_a_time(seen):
    pair, inside = asyncio.Barrier(2), set()

    async def meet(n: int) -> str:
        inside.add(n)
        seen.note(len(inside) <= 2)
        await asyncio.wait_for(pair.wait(), 30)
        inside.remove(n)
        return f"met {n}"

    return seen.agent(tools=[meet], max_tool_concurrency=2)


@case(WORK, "Done.", in_order=False, shows=["end 2"])
def max_concurrency(seen):
    return taking_turns(seen, max_concurrency=1)


def enqueuing(seen, **settings):
    async def later(ctx: RunContext, n: int) -> None:
        ctx.enqueue(f"Soon {n}", PNG)
        ctx.enqueue(SystemPromptPart(f"At last {n}"), priority="when_idle")

    return seen.agent(tools=[later], **settings)


LATER = [call("later", n=1), call("later", n=2)]
case.add("enqueued", enqueuing, LATER, LOOK, "Well.", "Done.", prompts=TWICE, shows=["At last 2"])
case.add(
    "enqueued beside an output",
    lambda seen: enqueuing(seen, output_type=[int, str]),
    [*LATER, call("final_result", response=1)],
    LOOK,
    "Done.",
    prompts=TWICE,
    shows=["Soon 2", "At last 2"],
)


case.add(
    "enqueued before an output",
    lambda seen: enqueuing(seen, output_type=int),
    LATER,
    call("final_result", response=1),
    call("final_result", response=2),
    gives=2,
    shows=["Output not used", "At last 2"],
)


@case(call("later"), call("never_mind"), "Done.", shows=["True"])
def dequeued(seen):
    def later(ctx: RunContext) -> None:
        ids.append(ctx.enqueue("At last", priority="when_idle"))

    def never_mind(ctx: RunContext) -> None:
        seen.note(ctx.dequeue(ids[0]))

    ids = []
    return seen.agent(tools=[later, never_mind])


def paying(seen, how, **settings):
    def pay(ctx: RunContext, n: int) -> str:
        seen.note((n, ctx.tool_call_approved, ctx.tool_call_metadata))
        if how == "raised" and not ctx.tool_call_approved:
            raise ApprovalRequired(metadata={"n": n})
        return f"paid {n}"

    def validate(ctx: RunContext, n: int) -> None:
        seen.note(("validated", n, ctx.tool_call_approved))
        if how == "args_validator" and not ctx.tool_call_approved:
            raise ApprovalRequired

    tools = FunctionToolset([Tool(pay, requires_approval=how == "static", args_validator=validate)])
    return seen.agent(
        toolsets=[tools.approval_required() if how == "toolset" else tools], **settings
    )


def decide(tool, arguments):
    return {1: True, 2: "too much", 3: {"n": 30}}[arguments["n"]]


def approve_the_first(ctx, requests):
    first = [each.tool_call_id for each in requests.approvals if each.args["n"] == 1]
    return requests.build_results(
        approvals=dict.fromkeys(first, True), metadata={each: {"by": "rule"} for each in first}
    )


PAYMENTS = [call("pay", n=1), LOOK, call("pay", n=2), call("pay", n=3)]
for how in ("static", "raised", "args_validator", "toolset"):
    for flow, settings in {
        "inline": {},
        "resumed": {"output_type": [str, DeferredToolRequests]},
        "own handler": {"capabilities": [HandleDeferredToolCalls(approve_the_first)]},
    }.items():
        case.add(
            f"approval, {how}, {flow}",
            lambda seen, how=how, settings=settings: paying(seen, how, **settings),
            PAYMENTS,
            "Done.",
            decide=decide,
            resumes=flow == "resumed",
            in_order=False,
            shows=["paid 1", "too much", "paid 30"],
        )


@case([call("outside"), LOOK], "Done.", shows=["from afar"], in_order=False)
def own_handler_answers_a_deferred_call(seen):
    def outside() -> str:
        seen.note("outside")
        raise CallDeferred

    def answer(ctx, requests):
        results = {each.tool_call_id: "from afar" for each in requests.calls}
        return seen.note("answered", requests.build_results(calls=results))

    return seen.agent(tools=[outside], capabilities=[HandleDeferredToolCalls(answer)])


@case(LOOK, LOOK, LOOK, "Done.", shows=["At step 3", "no longer"])
def prepared_tools(seen):
    def prepare(ctx, tools):
        described = [replace(each, description=f"At step {ctx.run_step}") for each in tools]
        return [] if ctx.run_step == 2 else described

    return seen.agent(capabilities=[PrepareTools(prepare)])


@case(call("x_step1"), call("x_step2"), call("x_step1"), "Done.", shows=["made at 2"])
def dynamic_toolset(seen):
    def tools(ctx: RunContext):
        step = ctx.run_step
        return FunctionToolset([Tool(lambda: f"made at {step}", name=f"step{step}")]).prefixed("x")

    return seen.agent(toolsets=[tools])


@case(call("first"), call("first"), "Done.", shows=["made at 0 after 0 requests"])
def toolset_made_once(seen):
    agent = seen.agent()

    @agent.toolset(per_run_step=False)
    def tools(ctx: RunContext):
        made = f"made at {ctx.run_step} after {ctx.usage.requests} requests"
        return FunctionToolset([Tool(lambda: made, name="first")])

    return agent


@case(
    call("weather"),
    call("search_tools", queries=["weather"]),
    call("weather"),
    "Done.",
    call("weather"),
    "Done.",
    prompts=TWICE,
    shows=["sunny"],
)
def tool_search(seen):
    def weather(ctx: RunContext) -> str:
        return seen.note(sorted(ctx.available_tool_names), "sunny")

    return seen.agent(tools=[Tool(weather, defer_loading=True)])


@case([call("unlock"), call("weather")], call("weather"), "Done.", shows=["sunny"])
def tool_reveals_another(seen):
    unlock = Tool(lambda: ToolReturn("open", tools=["weather"]), name="unlock")
    return seen.agent(tools=[unlock, Tool(lambda: "sunny", name="weather", defer_loading=True)])


@case(LOOK, [LOOK, call("about")], "Done.", context="Ann", in_order=False, shows=["'for': 'Ann'"])
def what_a_tool_knows(seen):
    def about(ctx: RunContext) -> None:
        seen.note((ctx.metadata, ctx.model_settings, ctx.model.model_name, ctx.prompt))
        seen.note((ctx.run_step, ctx.usage.requests, ctx.usage.input_tokens, len(ctx.messages)))
        seen.note((sorted(ctx.tools), ctx.validation_context, ctx.tool_call_id))
        seen.note((ctx.attributed_capability_id, ctx.capability_active))

    return seen.agent(
        tools=[about],
        metadata=lambda ctx: {"for": ctx.deps, "at": ctx.run_step},
        model_settings={"seed": 1},
        validation_context=lambda ctx: (ctx.run_step, len(ctx.messages)),
    )


async def test_tools_run_as_in_a_plain_run(app):
    await case.compare(app)
