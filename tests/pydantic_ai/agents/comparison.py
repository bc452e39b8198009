"""Runs one Pydantic AI agent plainly and through stepwell, and records what can be seen of each."""

import asyncio
import itertools
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import DeferredToolResults, ToolApproved, ToolDenied
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_core import to_jsonable_python

from stepwell.agents import RunFailed
from stepwell.pydantic_ai import durable

_OF_ONE_RUN = {"timestamp", "request_timestamp", "duration", "run_id", "conversation_id"}
_NAMES = (f"agent{number}" for number in itertools.count())


def call(name, **arguments):
    return (name, arguments)


@dataclass
class Seen:
    """An agent's tools and hooks note what they do in `log`."""

    script: list
    """The model's replies. Each is text, a response, or a list of texts, calls and parts."""
    requests: list = field(default_factory=list)
    log: list = field(default_factory=list)
    outcomes: list = field(default_factory=list)

    @property
    def model(self):
        return FunctionModel(self._reply, model_name="scripted")

    async def _reply(self, messages, info):
        number = len(self.requests)
        sent = ModelMessagesTypeAdapter.dump_python(messages, mode="json")
        parameters = to_jsonable_python(info.model_request_parameters, fallback=repr)
        self.requests.append(_timeless([sent, info.model_settings, parameters]))
        reply = self.script[min(number, len(self.script) - 1)]
        if isinstance(reply, Exception):
            raise reply
        if callable(reply):
            return reply()
        items = reply if isinstance(reply, list) else [reply]
        return ModelResponse([_part(item, f"c{number}_{at}") for at, item in enumerate(items)])


def _part(item, call_id):
    if isinstance(item, tuple):
        name, arguments = item
        return ToolCallPart(
            name, arguments if isinstance(arguments, str) else {**arguments}, call_id
        )
    return TextPart(item) if isinstance(item, str) else item


def _timeless(value):
    if isinstance(value, dict):
        return {key: _timeless(item) for key, item in value.items() if key not in _OF_ONE_RUN}
    return [_timeless(item) for item in value] if isinstance(value, list) else value


@dataclass
class Case:
    """`make` takes a `Seen` and gives the agent.

    `decide` takes a tool's name and arguments. It gives True, a reason to deny, or new arguments.
    """

    make: Any
    script: list
    prompts: tuple = ("Hello",)
    decide: Any = None
    context: Any = None
    deps: Any = None
    usage_limits: Any = None

    async def plainly(self):
        seen, history = Seen(self.script), None
        agent = self.make(seen)
        deps = self.deps(self.context) if self.deps else self.context
        handlers = [HandleDeferredToolCalls(self._handle)] if self.decide else []
        for prompt in self.prompts:
            try:
                result = await agent.run(
                    prompt,
                    message_history=history,
                    deps=deps,
                    usage_limits=self.usage_limits,
                    capabilities=handlers,
                )
            except Exception as error:
                seen.outcomes.append(f"failed: {type(error).__name__}: {error}")
                break
            seen.outcomes.append(result.output)
            history = result.all_messages()
        return seen

    def register(self, app):
        """Returns a function that runs the case, once the app is running."""
        seen = Seen(self.script)
        agent = durable(
            app,
            next(_NAMES),
            self.make(seen),
            context=None if self.context is None else type(self.context),
            deps=self.deps,
            usage_limits=self.usage_limits,
        )

        async def converse():
            run = None
            for prompt in self.prompts:
                if run is None:
                    run = await agent.start(prompt, context=self.context)
                else:
                    run = await agent.send(run.conversation_id, prompt)
                try:
                    seen.outcomes.append((await self._result(agent, run)).output)
                except RunFailed as error:
                    seen.outcomes.append(f"failed: {error.detail}")
                    break
            return seen

        return converse

    async def _result(self, agent, run):
        if self.decide is not None:
            async with asyncio.timeout(60):
                async for event in run.events():
                    if event.type == "approval_requested":
                        await self._decide(agent, event.approval)
        return await run.result(timeout=60)

    async def _decide(self, agent, approval):
        decision = self.decide(approval.tool, approval.arguments)
        if isinstance(decision, str):
            await agent.deny(approval.id, decision or None)
        else:
            await agent.approve(approval.id, arguments=None if decision is True else decision)

    def _handle(self, ctx, requests):
        results = DeferredToolResults()
        for asked in requests.approvals:
            decision = self.decide(asked.tool_name, asked.args_as_dict())
            if isinstance(decision, str):
                decision = ToolDenied(decision) if decision else False
            elif decision is not True:
                decision = ToolApproved(override_args={**asked.args_as_dict(), **decision})
            results.approvals[asked.tool_call_id] = decision
        return results


async def both_ways(app, cases):
    """For each case, what was seen of the plain run and of the durable one."""
    plain = [await case.plainly() for case in cases]
    runs = [case.register(app) for case in cases]
    async with app.running():
        return list(zip(plain, await asyncio.gather(*(run() for run in runs)), strict=True))


def assert_same(plain, ours, *, in_order=True):
    for number, (expected, actual) in enumerate(zip(plain.requests, ours.requests, strict=False)):
        assert actual == expected, f"request {number}"
    assert ours.outcomes == plain.outcomes
    assert list(map(type, ours.outcomes)) == list(map(type, plain.outcomes))
    assert len(ours.requests) == len(plain.requests)
    arrange = list if in_order else lambda log: sorted(log, key=repr)
    assert arrange(ours.log) == arrange(plain.log)
