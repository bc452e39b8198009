"""What the model is sent and what is made of its replies, plainly and through stepwell."""

from dataclasses import dataclass, replace
from decimal import Decimal

from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import ProcessHistory, ReinjectSystemPrompt
from pydantic_ai.messages import (
    BinaryImage,
    FilePart,
    ModelRequest,
    NativeToolCallPart,
    NativeToolReturnPart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.test import TestModel as Canned
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage, UsageLimits

from stepwell.agents import Attachment
from tests.pydantic_ai.agents.comparison import Cases, call, response

case = Cases()
LOOK = call("look", n=1)
TWICE = ("Hello", "And now?")
TWO_RUNS = (LOOK, LOOK, "Done.", LOOK, "Done.")


@dataclass
class Shop:
    name: str


async def open_shop(name):
    return Shop(name)


def with_deps(seen):
    def where(ctx: RunContext[Shop]) -> str:
        return f"We are at {ctx.deps.name}."

    return seen.agent(deps_type=Shop, instructions=["Be brief.", where], tools=[where])


for name, given in {
    "deps from a function": {"context": "Acme", "deps": Shop},
    "deps from an async function": {"context": "Acme", "deps": open_shop},
    "the context as deps": {"context": Shop("Acme")},
}.items():
    case.add(name, with_deps, call("where"), "Done.", shows=["We are at Acme."], **given)


@case(*TWO_RUNS, prompts=TWICE, shows=["Step 2 of And now?, 9 messages"])
def instructions_for_each_step(seen):
    def progress(ctx: RunContext) -> str:
        seen.note("instructions")
        return f"Step {ctx.run_step} of {ctx.prompt}, {len(ctx.messages)} messages"

    return seen.agent(instructions=progress)


def with_system_prompt(seen, capabilities=(), **how):
    agent = seen.agent(system_prompt="A shop.", capabilities=capabilities)

    @agent.system_prompt(**how)
    def asked(ctx: RunContext) -> str:
        return seen.note("system prompt", f"They said {ctx.prompt}")

    return agent


for name, (how, shown) in {
    "system prompt made once": ({}, "They said Hello"),
    "dynamic system prompt": ({"dynamic": True}, "They said And now?"),
    "appended system prompt": ({"on_change": "append"}, "They said And now?"),
    "reinjected system prompt": (
        {"capabilities": [ProcessHistory(lambda messages: messages[-2:]), ReinjectSystemPrompt()]},
        "They said And now?",
    ),
    "replaced system prompt": (
        {"capabilities": [ReinjectSystemPrompt(replace_existing=True)]},
        "They said And now?",
    ),
}.items():
    make = lambda seen, how=how: with_system_prompt(seen, **how)  # noqa: E731
    case.add(name, make, *TWO_RUNS, prompts=TWICE, shows=[shown])


@case(*TWO_RUNS, prompts=TWICE, shows=["basket"])
def state_that_changes(seen):
    agent = seen.agent()

    @agent.state(authority="user")
    def basket(ctx: RunContext) -> dict:
        return seen.note("state", {"owner": "Ann", "items": ctx.run_step // 2})

    return agent


@case(*TWO_RUNS, prompts=TWICE, shows=["Only now: 2"])
def prompt_for_one_request(seen):
    def remind(ctx: RunContext, messages):
        part = SystemPromptPart(f"Only now: {ctx.run_step}", scope="request")
        return [*messages[:-1], replace(messages[-1], parts=[*messages[-1].parts, part])]

    return seen.agent(capabilities=[ProcessHistory(remind)])


@case(LOOK, "Done.", shows=['"temperature": 0.2'])
def settings_for_each_step(seen):
    def settings(ctx):
        return seen.note("settings", {"temperature": ctx.run_step / 10, "max_tokens": 50})

    return seen.agent(model_settings=settings)


def window(messages):
    return [messages[0], *messages[1:][-2:]]


def summarise(messages):
    summary = ModelRequest([UserPromptPart(f"In short: {len(messages)} messages.")])
    return [summary, *messages[-2:]] if len(messages) > 3 else messages


def redact(messages):
    def redacted(part):
        return replace(part, content="[gone]") if isinstance(part, UserPromptPart) else part

    return [replace(each, parts=list(map(redacted, each.parts))) for each in messages]


def mutate(messages):
    for part in (part for each in messages for part in each.parts):
        if isinstance(part, ToolReturnPart):
            part.content += "!"
    return messages


async def by_usage(ctx: RunContext, messages):
    note = UserPromptPart(f"{ctx.usage.requests} requests so far")
    return [*messages, ModelRequest([note])]


def processed_by(seen, processor):
    return seen.agent(instructions="Be brief.", capabilities=[ProcessHistory(processor)])


for processor, shown in {
    window: "found 1",
    summarise: "In short: 5",
    redact: "[gone]",
    mutate: "found 1!!!",
    by_usage: "2 requests so far",
}.items():
    make = lambda seen, processor=processor: processed_by(seen, processor)  # noqa: E731
    case.add(processor.__name__, make, *TWO_RUNS, prompts=TWICE, shows=[shown])


def plain(seen):
    return seen.agent()


def costly():
    usage = RequestUsage(input_tokens=100, output_tokens=10, cost=Decimal("0.5"))
    return response(LOOK, usage=usage)()


for limit, value in {
    "request_limit": 2,
    "tool_calls_limit": 2,
    "input_tokens_limit": 250,
    "output_tokens_limit": 25,
    "total_tokens_limit": 250,
    "per_request_input_tokens_limit": 99,
    "cost_limit": Decimal("1.2"),
}.items():
    case.add(limit, plain, costly, usage_limits=UsageLimits(**{limit: value}), fails=limit)


COUNTED = UsageLimits(input_tokens_limit=500, count_tokens_before_request=True)


@case(costly, usage_limits=COUNTED, fails="next request would exceed", shows=["counted 3"])
def tokens_counted_beforehand(seen):
    class Counting(WrapperModel):
        async def count_tokens(self, messages, *_):
            seen.note(f"counted {len(messages)}")
            return RequestUsage(input_tokens=100 * len(messages))

    agent = seen.agent()
    agent.model = Counting(agent.model)
    return agent


@case(call("ask"), usage_limits=UsageLimits(request_limit=4), fails="request_limit", shows=["(3,"])
def nested_agent_shares_the_usage(seen):
    async def ask(ctx: RunContext) -> str:
        seen.note((ctx.usage.requests, ctx.usage.input_tokens, ctx.usage.tool_calls))
        return (await Agent(Canned()).run("Well?", usage=ctx.usage)).output

    return seen.agent(tools=[ask])


FILES = (
    Attachment("image/png", "iVBORw0K", None, "a.png"),
    Attachment("application/pdf", None, "https://example.com/a.pdf"),
)
case.add("attachments", plain, *TWO_RUNS, prompts=TWICE, attachments=FILES, shows=["a.pdf"])

THOUGHT = ThinkingPart("Hm.", id="t1", signature="signed", provider_name="function")
NATIVE = [
    NativeToolCallPart("web_search", {"q": "x"}, "s1", provider_name="function"),
    NativeToolReturnPart("web_search", [{"hit": 1}], "s1", provider_name="function"),
]
IMAGE = FilePart(BinaryImage(b"\x89PNG", media_type="image/png"))
REPLIES = {
    "thinking": ([THOUGHT, "Wait.", LOOK], "signed"),
    "only thinking": ([THOUGHT], "signed"),
    "empty reply": ([], "return text"),
    "native tools": ([*NATIVE, LOOK], "web_search"),
    "an image": ([IMAGE, LOOK], "image/png"),
    "texts around a call": ([TextPart("a", id="m1"), LOOK, "b"], "m1"),
    "arguments as text": ([("look", '{ "n" : 1 }')], "found 1"),
    "broken arguments": ([("look", '{"n": ')], "Invalid JSON"),
    "details": (response(LOOK, provider_details={"a": 1}, provider_response_id="r1"), "r1"),
    "named provider": (response(LOOK, provider_name="openai"), "openai"),
    "cut text": (response("Don", finish_reason="length"), "length"),
    "suspended": (response("Wait.", state="suspended"), "suspended"),
}
for name, (reply, shown) in REPLIES.items():
    case.add(name, plain, reply, "Done.", prompts=TWICE, shows=[shown])

for name, (reply, error) in {
    "cut before any text": (response(THOUGHT, finish_reason="length"), "token limit"),
    "cut call": (response(("look", '{"n'), finish_reason="length"), "IncompleteToolCall"),
    "filtered": (response(finish_reason="content_filter"), "ContentFilterError"),
    "always empty": ([], "OutputRetriesExceeded"),
}.items():
    case.add(name, plain, reply, fails=error)


async def test_requests_are_those_of_a_plain_run(app):
    await case.compare(app)
