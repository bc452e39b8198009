"""Hooks and built-in capabilities, plainly and through stepwell."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    ModelRetry,
    RunContext,
    Tool,
    ToolOutput,
    capabilities,
)
from pydantic_ai.capabilities import AbstractCapability, Capability, Hooks
from pydantic_ai.exceptions import (
    ModelOverloadedError,
    SkipModelRequest,
    SkipToolExecution,
    SkipToolValidation,
)
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.run import AgentRunResult

from tests.pydantic_ai.agents.comparison import Cases, call

case = Cases()
LOOK = call("look", n=1)
TWICE = ("Hello", "And now?")
BUSY = ModelOverloadedError("scripted", "busy")


def hooked(seen, settings=(), **hooks):
    return seen.agent(capabilities=[Hooks(**hooks)], **dict(settings))


def noting_everything(seen):
    def noting(name, passed_on):
        async def hook(ctx, *given, **named):
            seen.note((name, ctx.run_step, getattr(named.get("call"), "tool_call_id", None)))
            if name.endswith("error"):
                raise named["error"]
            value = given[0] if given else named.get(passed_on)
            return await named["handler"](value) if "handler" in named else value

        return hook

    hooks = {"before_run": noting("before_run", None), "after_run": noting("after_run", "result")}
    for stage, (taken, given) in {
        "model_request": ("request_context", "response"),
        "tool_validate": ("args", "args"),
        "tool_execute": ("args", "result"),
        "output_validate": ("output", "output"),
        "output_process": ("output", "output"),
    }.items():
        names = {f"before_{stage}": taken, stage: taken, f"after_{stage}": given}
        hooks |= {name: noting(name, value) for name, value in names.items()}
        hooks[f"{stage}_error"] = noting(f"{stage}_error", None)
    return hooked(seen, {"output_type": int}, **hooks)


case.add(
    "each hook runs as often",
    noting_everything,
    [LOOK, call("look", n="x"), LOOK],
    LOOK,
    call("final_result", response="x"),
    [LOOK, call("final_result", response=1)],
    prompts=TWICE,
    in_order=False,
    gives=1,
    shows=["tool_validate_error", "output_validate_error", "after_output_process", "before_run"],
)


@dataclass
class Noting(AbstractCapability[Any]):
    seen: Any

    async def before_run(self, ctx):
        self.seen.note(("before", len(ctx.messages), ctx.prompt))

    async def after_run(self, ctx, *, result):
        self.seen.note(("after", len(result.new_messages()), len(result.all_messages())))
        self.seen.note((result.usage.requests, result.usage.tool_calls, result.metadata))
        return replace(result, output=result.output * 2)


@case(LOOK, "a", LOOK, LOOK, "b", prompts=TWICE, gives="bb", shows=["('after', 6, 10)"])
def run_hooks_of_a_class(seen):
    return seen.agent(capabilities=[Noting(seen)], metadata={"a": 1})


@case(LOOK, call("final_result", response=2), prompts=TWICE, gives=4, shows=["('after', 5, 5)"])
def run_hooks_with_an_output_tool(seen):
    return seen.agent(capabilities=[Noting(seen)], output_type=int)


@case(LOOK, LOOK, "a", prompts=TWICE, gives="aa", shows=["before"])
def capability_from_a_function(seen):
    return seen.agent(capabilities=[lambda ctx: Noting(seen)])


@case(call("p_hi"), "a", gives="aa", shows=["Be kind.", "hello"])
def capabilities_within_others(seen):
    bundle = Capability(instructions="Be kind.", tools=[Tool(lambda: "hello", name="hi")])
    both = capabilities.CombinedCapability([bundle, Noting(seen)])
    return seen.agent(capabilities=[both.prefix_tools("p")])


def breaking(recovers, **settings):
    def make(seen):
        def crash() -> None:
            raise KeyError("shelf")

        def on_error(ctx, *, error):
            seen.note(f"saw {type(error).__name__}")
            if not recovers:
                raise error
            return AgentRunResult("Sorry.")

        def after(ctx, *, result):
            return seen.note("after", result)

        return hooked(seen, {"tools": [crash], **settings}, run_error=on_error, after_run=after)

    return make


for name, (script, error) in {
    "a turn": ([LOOK, []], "OutputRetriesExceeded"),
    "a tool's job": ([LOOK, call("crash")], "KeyError"),
    "a job beside another": ([[LOOK, call("crash")]], "KeyError"),
    "a tool's retries": ([call("look", n="x")], "ToolRetriesExceeded"),
}.items():
    case.add(
        f"error in {name}",
        breaking(False),
        *script,
        fails=error,
        in_order=False,
        shows=[f"saw {error}"],
    )
    case.add(
        f"recovery in {name}",
        breaking(True),
        *script,
        gives="Sorry.",
        in_order=False,
        shows=[error],
    )


case.add(
    "recovery once no call has given an output",
    breaking(True, output_type=ToolOutput(str), end_strategy="exhaustive"),
    [call("final_result"), LOOK],
    in_order=False,
    gives="Sorry.",
    shows=["saw OutputRetriesExceeded"],
)


@case("Done.", prompts=TWICE, shows=["looked at 5"])
def skipped_request(seen):
    def cached(ctx, request):
        if ctx.run_step == 1:
            raise SkipModelRequest(ModelResponse([ToolCallPart("look", {"n": 5}, "mine")]))
        return request

    return hooked(seen, before_model_request=cached)


@case("no", [call("look", n=0)], LOOK, "Done.", prompts=TWICE, shows=["not that"])
def rejected_response(seen):
    def check(ctx, *, request_context, response):
        if response.text == "no" or any(each.args == {"n": 0} for each in response.tool_calls):
            raise ModelRetry("not that")
        return response

    return hooked(seen, {"retries": 2}, after_model_request=check)


@case(LOOK, "Done.", prompts=TWICE, shows=["not yet"])
def rejected_request(seen):
    def check(ctx, request):
        if ctx.run_step == 2:
            raise ModelRetry("not yet")
        return request

    return hooked(seen, before_model_request=check)


@case(LOOK, "secret", prompts=TWICE, gives="***", shows=["Psst"])
def changed_request_and_response(seen):
    async def around(ctx, *, request_context, handler):
        messages = [*request_context.messages, ModelRequest.user_text_prompt("Psst")]
        response = await handler(replace(request_context, messages=messages))
        return replace(response, parts=[TextPart("***")]) if response.text else response

    return hooked(seen, model_request=around)


@case(LOOK, BUSY, gives="Later.")
def answer_in_place_of_an_error(seen):
    return hooked(seen, model_request_error=lambda ctx, **_: ModelResponse([TextPart("Later.")]))


@case([call("look", n=n) for n in ("x", 2, 3)], "Done.", in_order=False, shows=["found 9", "kept"])
def skipped_validation_and_execution(seen):
    def validate(ctx, *, args, **_):
        if args == {"n": "x"}:
            raise SkipToolValidation({"n": 9})
        return args

    def execute(ctx, *, args, **_):
        if args == {"n": 2}:
            raise SkipToolExecution("kept")
        return args

    return hooked(seen, before_tool_validate=validate, before_tool_execute=execute)


@case([call("look", n="x"), LOOK], [call("look", n=2), LOOK], "Done.", in_order=False)
def validation_hook_on_the_last_retry(seen):
    def mend(ctx, *, args, **_):
        return seen.note(("validating", ctx.run_step), {"n": 0} if ctx.run_step == 2 else args)

    return hooked(seen, before_tool_validate=mend)


for hook in ("before_model_request", "after_model_request", "after_tool_execute"):

    def submitting(seen, hook=hook):
        async def submit(ctx, *given, **named):
            if ctx.run_step == 2:
                await ctx.submit_output("final_result", {"response": 7})
            return given[0] if given else named.get("response", named.get("result"))

        return hooked(seen, {"output_type": int, "end_strategy": "early"}, **{hook: submit})

    case.add(f"{hook} submits the output", submitting, LOOK, prompts=TWICE, gives=7)


@case(LOOK, "Done.", "Done.", shows=["One more thing"])
def message_enqueued_for_this_request(seen):
    def add(ctx: RunContext, *, request_context, response):
        if ctx.run_step == 2:
            ctx.enqueue("One more thing")
        return response

    return hooked(seen, after_model_request=add)


@case(call("stop"), fails="RunCancelled")
def tool_cancels_the_run(seen):
    async def stop(ctx: RunContext) -> None:
        ctx.cancel()

    return seen.agent(tools=[stop])


@case(LOOK, "Done.", shows=["before", "approved by rule"])
def before_run_beside_other_hooks(seen):
    def approve(ctx, *, requests):
        return seen.note("approved by rule", requests.build_results(approve_all=True))

    def ask_first(ctx, *, args, **_):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return args

    hooks = Hooks(
        before_run=lambda ctx: seen.note("before"),
        deferred_tool_calls=approve,
        before_tool_execute=ask_first,
        id="rules",
    )
    return seen.agent(capabilities=[hooks, Capability(id="kind", instructions="Be kind.")])


def down(seen):
    def fail(messages, info):
        raise seen.note("asked the first", BUSY)

    return FunctionModel(fail, model_name="down")


def model_name(ctx: RunContext) -> str:
    return f"asked {ctx.model.model_name}"


for name, make in {
    "FallbackModel": lambda seen: Agent(FallbackModel(down(seen), seen.model), tools=[model_name]),
    "ModelFallback": lambda seen: Agent(
        down(seen), tools=[model_name], capabilities=[capabilities.ModelFallback(seen.model)]
    ),
    "sticky ModelFallback": lambda seen: Agent(
        tools=[model_name],
        capabilities=[capabilities.ModelFallback(down(seen), seen.model, sticky=True)],
    ),
}.items():
    case.add(name, make, call("model_name"), "Done.", prompts=TWICE, shows=["asked the first"])


@case(BUSY, LOOK, BUSY, BUSY, "Done.", shows=["found 1"])
def retry_on_model_errors(seen):
    return seen.agent(capabilities=[capabilities.RetryOnModelErrors(initial_delay=0)])


@case(call("model_name"), call("model_name"), "Done.", shows=["asked step2"])
def selected_model(seen):
    def select(ctx):
        return FunctionModel(seen.model.function, model_name=f"step{ctx.run_step}")

    return Agent(tools=[model_name], capabilities=[capabilities.SelectModel(select)])


POOL = ThreadPoolExecutor(1, "own")


@case(call("thread"), "Done.", shows=["own_0"])
def thread_executor(seen):
    thread = Tool(lambda: threading.current_thread().name, name="thread")
    return seen.agent(tools=[thread], capabilities=[capabilities.UseThreadExecutor(POOL)])


@case(LOOK, "Done.", shows=["found 1"])
def instrumented(seen):
    agent = seen.agent()
    agent.instrument = True
    return agent


@case([LOOK, LOOK], "Done.", prompts=TWICE, shows=["found 1"])
def instrumentation(seen):
    return seen.agent(capabilities=[capabilities.Instrumentation()])


LOADS = [call("load_capability", id=name) for name in ("extra", "noting")]


@case(
    call("hi"), LOADS, call("hi"), "a", call("hi"), "b", prompts=TWICE, gives="bb", shows=["hello"]
)
def capability_loaded_on_demand(seen):
    tools = [Tool(lambda: "hello", name="hi")]
    extra = Capability(
        id="extra", description="More", instructions="Be kind.", tools=tools, defer_loading=True
    )
    noting = Noting(seen, id="noting", description="Notes", defer_loading=True)
    return seen.agent(capabilities=[extra, noting])


async def test_hooks_run_as_in_a_plain_run(app):
    await case.compare(app)
