"""Which calls of a tool need approval, from whom, and how long the request stays open."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, get_args

from stepwell.agents.approvals.approval import Approver
from stepwell.agents.errors import StepMisuse
from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.runtime.concurrency.user_function import UserFunction

ApprovalRule = bool | Callable[..., bool | Awaitable[bool]]
"""Whether a tool's calls need approval: a bool, or a function that decides for each call."""
OnMessage = Literal["supersede", "keep"]
"""What becomes of an open approval when the user writes again."""


class ApprovalPolicy:
    """A tool's options on approval.

    A `rule` that is a function receives only what it names: any of the tool's arguments, and `ctx`.
    """

    def __init__(
        self,
        rule: ApprovalRule = False,
        timeout: checks.Duration | None = None,
        approver: Approver | None = None,
        on_message: OnMessage | None = None,
        *,
        tool_may_ask: bool = False,
    ) -> None:
        """With `tool_may_ask`, the options need no rule: they are for `NeedsApproval` too."""
        if not (isinstance(rule, bool) or callable(rule)):
            raise ConfigError(f"approval must be True or a function, not {type(rule).__name__}")
        given = {
            "approval_timeout": timeout,
            "approver": approver,
            "approval_on_message": on_message,
        }
        for option, value in given.items():
            if value is not None and rule is False and not tool_may_ask:
                raise ConfigError(f"{option} needs approval=")
        self.approver = "operator" if approver is None else approver
        self.on_message = "supersede" if on_message is None else on_message
        checks.one_of("approver", self.approver, get_args(Approver))
        checks.one_of("approval_on_message", self.on_message, get_args(OnMessage))
        self._rule = rule
        self.timeout = None if timeout is None else checks.seconds("approval_timeout", timeout)
        self._named = inspect.signature(rule).parameters if callable(rule) else {}
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in self._named.values())
        self._defaults: dict[str, Any] = {}

    def fit_to(self, function: Callable[..., Any], tool: str) -> None:
        """Record the tool's defaults, and reject a rule that names an argument the tool lacks."""
        parameters = inspect.signature(function).parameters
        self._defaults = {n: p.default for n, p in parameters.items() if p.default is not p.empty}
        for name, each in self._named.items():
            if each.kind is not each.VAR_KEYWORD and each.default is each.empty:
                checks.one_of(f"argument in {tool}'s approval rule", name, {*parameters, "ctx"})

    async def applies(self, arguments: Mapping[str, Any], ctx: object) -> bool:
        """Whether a call with these arguments needs approval."""
        if not callable(self._rule):
            return self._rule
        offered = {**self._defaults, **arguments}
        given = {k: v for k, v in offered.items() if self._takes_all or k in self._named}
        if "ctx" in self._named:
            given.setdefault("ctx", ctx)
        if (applies := await UserFunction(self._rule).call(**given)) is None:
            raise StepMisuse("an approval rule must return True or False, not None")
        return bool(applies)

    @property
    def may_apply(self) -> bool:
        return self._rule is not False


def take_approval_policy(options: dict[str, Any], *, tool_may_ask: bool = False) -> ApprovalPolicy:
    """Remove a tool's options on approval from `options`, and make its policy of them."""
    return ApprovalPolicy(
        options.pop("approval", False),
        options.pop("approval_timeout", None),
        options.pop("approver", None),
        options.pop("approval_on_message", None),
        tool_may_ask=tool_may_ask,
    )
