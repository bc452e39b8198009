"""Holding a tool call back until a person has approved it."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import ToolCall
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.state import Stage
from stepwell.agents.steps.waiting import HOLDUPS, MOVED_ON, TRY_LATER, wait_for
from stepwell.errors import ConfigError
from stepwell.queue import checks, json_text
from stepwell.queue.db.statement import Statement
from stepwell.queue.jobs.returns import Cancel, Snooze
from stepwell.runtime.concurrency.user_function import UserFunction

Rule = bool | Callable[..., bool | Awaitable[bool]]

_REFUSALS = {
    "denied": "the call was denied",
    "superseded": "the user sent a new message instead of approving the call",
    "expired": "nobody approved the call in time",
}


@dataclass(frozen=True, slots=True)
class Refusal:
    """What the model is told in place of a result."""

    text: str


class Gate:
    """A `rule` that is a function gets those of the tool's arguments that it names, and `ctx`."""

    def __init__(self, rule: Rule = False, timeout: checks.Duration | None = None) -> None:
        if not (isinstance(rule, bool) or callable(rule)):
            raise ConfigError(f"approval must be True or a function, not {type(rule).__name__}")
        if timeout is not None and rule is False:
            raise ConfigError("approval_timeout needs approval=")
        self._rule = rule
        self._timeout = None if timeout is None else checks.seconds("approval_timeout", timeout)
        self._named = inspect.signature(rule).parameters if callable(rule) else {}
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in self._named.values())
        self._defaults: dict[str, Any] = {}

    def fit_to(self, function: Callable[..., Any], tool: str) -> None:
        """Learn the tool's defaults, and refuse a rule that names an argument which it lacks."""
        parameters = inspect.signature(function).parameters
        self._defaults = {n: p.default for n, p in parameters.items() if p.default is not p.empty}
        for name, each in self._named.items():
            if each.kind is not each.VAR_KEYWORD and each.default is each.empty:
                checks.one_of(f"argument in {tool}'s approval rule", name, {*parameters, "ctx"})

    async def hold(
        self, stage: Stage, call: ToolCall, arguments: Mapping[str, Any]
    ) -> Snooze | Cancel | Refusal | None:
        """None if the call may run. Once asked, the question stands, whatever today's rule says."""
        verdict = None
        if stage.has_waited:
            verdict, reason, seconds_left = await self._ask(stage, {})
        if verdict is None:
            if self._rule is False or not await self._applies(stage, arguments):
                return None
            question = {
                "agent": stage.crew.name,
                "tool": call.name,
                "arguments": json_text.dumps(call.arguments),
                "expires": self._timeout,
            }
            verdict, reason, seconds_left = await self._ask(stage, question)
        match verdict:
            case "approved":
                return None
            case "pending":
                return wait_for("approval", stage.job.id, seconds_left)
            case "moved on":
                return MOVED_ON
            case "held up":
                return TRY_LATER
        return Refusal(f"Not run: {_REFUSALS[str(verdict)]}" + (f": {reason}" if reason else "."))

    async def _applies(self, stage: Stage, arguments: Mapping[str, Any]) -> bool:
        if not callable(self._rule):
            return self._rule
        offered = {**self._defaults, **arguments}
        given = {k: v for k, v in offered.items() if self._takes_all or k in self._named}
        if "ctx" in self._named:
            given.setdefault("ctx", Context(stage))
        if (applies := await UserFunction(self._rule).call(**given)) is None:
            raise StepMisuse("an approval rule must return True or False, not None")
        return bool(applies)

    async def _ask(
        self, stage: Stage, question: Mapping[str, Any]
    ) -> tuple[str | None, str | None, float | None]:
        app = stage.crew.app
        request = {
            "id": Context(stage).idempotency_key,
            "run": stage.state.id,
            "job": stage.job.id,
            "notify": app.settings.notify,
            **question,
        }
        statement = Statement(
            "select * from {schema}.ask_approval(%(request)s)",
            {"request": json.dumps(request)},
            lambda rows: (rows[0][0], rows[0][1], rows[0][2]),
        )
        try:
            return await app.database.run(statement)
        except HOLDUPS:
            return "held up", None, None
