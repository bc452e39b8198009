"""Seeded random scripts, each run plainly and through stepwell."""

import random
from dataclasses import replace

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, ModelRetry, RunContext, ToolFailed, ToolReturn
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ThinkingPart, ToolReturnPart
from pydantic_ai.usage import UsageLimits

from tests.pydantic_ai.agents.comparison import Case, assert_same, both_ways, call


class Total(BaseModel):
    n: int


def clear_old_results(messages):
    def cleared(part):
        return replace(part, content="cleared") if isinstance(part, ToolReturnPart) else part

    old = [replace(each, parts=list(map(cleared, each.parts))) for each in messages[:-3]]
    return old + messages[-3:]


def keep_the_ends(messages):
    return messages if len(messages) < 6 else [messages[0], *messages[-4:]]


def shop(seen, *, processor, **settings):
    processors = [ProcessHistory(processor)] if processor else []
    agent = Agent(
        seen.model, deps_type=str, system_prompt="A shop.", capabilities=processors, **settings
    )

    def note(ctx, n):
        seen.log.append((ctx.tool_call_id, ctx.tool_name, n, ctx.retry, ctx.run_step, ctx.deps))

    @agent.instructions
    def progress(ctx: RunContext[str]) -> str:
        return f"Step {ctx.run_step // 2} of {ctx.deps}, after {ctx.usage.tool_calls // 3} triples."

    @agent.tool
    async def look(ctx: RunContext[str], n: int):
        note(ctx, n)
        return [f"text {n}", {"n": n}, None, Total(n=n), ToolReturn(n, content=f"see {n}")][n % 5]

    @agent.tool
    def picky(ctx: RunContext[str], n: int) -> int:
        note(ctx, n)
        if n % 3 == 0:
            raise ModelRetry(f"not {n}")
        if n == 7:
            raise ToolFailed("sold out")
        return n

    @agent.tool(sequential=True)
    async def book(ctx: RunContext[str], n: int) -> ToolReturn:
        note(ctx, n)
        return ToolReturn("booked", content=f"ticket {n}")

    @agent.tool(requires_approval=True)
    async def refund(ctx: RunContext[str], n: int) -> str:
        note(ctx, n)
        return f"refunded {n}"

    @agent.tool
    async def pay(ctx: RunContext[str], n: int) -> str:
        note(ctx, n)
        if n > 3 and not ctx.tool_call_approved:
            raise ApprovalRequired
        if n == 6:
            raise ModelRetry("declined")
        return f"paid {n}"

    async def on_even_steps(ctx, tool):
        return tool if ctx.run_step % 2 == 0 else None

    @agent.tool(prepare=on_even_steps)
    async def seldom(ctx: RunContext[str], n: int) -> str:
        note(ctx, n)
        return "rare"

    @agent.output_validator
    def check(ctx: RunContext[str], output):
        seen.log.append(("output", output, ctx.retry))
        if output in ("bad", Total(n=0), Total(n=1)):
            raise ModelRetry("think again")
        return output

    return agent


def random_case(seed):
    rng = random.Random(seed)
    output_type = rng.choice([str, Total, [Total, str]])
    names = ["look", "look", "picky", "picky", "book", "refund", "pay", "pay", "seldom", "made_up"]
    names += [] if output_type is str else ["final_result"] * 2

    def reply():
        if rng.random() < 0.2:
            return rng.choice(["bad", "bad", "Done.", []])
        before = rng.choice([[], [], ["Let me see."], [ThinkingPart("hm", signature="signed")]])
        numbers = [*range(10), "x"]
        count = rng.choice([1, 1, 2, 3, 4])
        return before + [call(rng.choice(names), n=rng.choice(numbers)) for _ in range(count)]

    last = "Done." if output_type is str else [call("final_result", n=9)]
    settings = {
        "output_type": output_type,
        "end_strategy": rng.choice(["early", "graceful", "exhaustive"]),
        "retries": rng.choice([1, 2, 4]),
        "processor": rng.choice([None, None, clear_old_results, keep_the_ends]),
    }
    limits = [None] * 4 + [UsageLimits(request_limit=4), UsageLimits(tool_calls_limit=5)]
    return Case(
        lambda seen: shop(seen, **settings),
        [*(reply() for _ in range(rng.randint(2, 7))), last],
        prompts=("Hello", "And now?"),
        decide=lambda tool, arguments: ["", "too much", True, True, {"n": 2}][arguments["n"] % 5],
        context="acme",
        usage_limits=rng.choice([*limits, UsageLimits(total_tokens_limit=600)]),
    )


async def compare(app, seeds):
    compared = await both_ways(app, [random_case(seed) for seed in seeds])
    for seed, (plain, ours) in zip(seeds, compared, strict=True):
        if str(plain.outcomes[-1]).startswith("failed"):
            # Which of the last response's calls had begun by then is a race, even in a plain run.
            last = f"c{len(plain.requests) - 1}_"
            for seen in (plain, ours):
                seen.log = [each for each in seen.log if not each[0].startswith((last, "output"))]
        try:
            assert_same(plain, ours, in_order=False)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    return [plain for plain, _ in compared]


async def test_random_scripts_go_the_same_way(app):
    plain = await compare(app, range(10))
    failed = [seen for seen in plain if str(seen.outcomes[-1]).startswith("failed")]
    assert 1 <= len(failed) <= 7, "the scripts should end both ways"


@pytest.mark.slow
@pytest.mark.parametrize("first", [10, 40])
async def test_more_random_scripts_go_the_same_way(app, first):
    await compare(app, range(first, first + 30))
