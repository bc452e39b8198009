"""The exceptions of runs. Models raise `ModelError`, which is defined with them."""

import json
from typing import Any, ClassVar

from stepwell.agents.endings import Reason
from stepwell.agents.models import Usage
from stepwell.errors import InvalidInput, StepwellError
from stepwell.queue import json_text

_MAX_DETAILS_BYTES = 64 * 1024


class RunFailed(StepwellError):
    """The run ended without an answer. More reasons may be added."""

    def __init__(self, reason: Reason, detail: str = "", usage: Usage | None = None) -> None:
        super().__init__(reason, detail, usage)
        self.reason = reason
        self.detail = detail
        self.usage = usage or Usage()

    def __str__(self) -> str:
        what = "was cancelled" if self.reason == "cancelled" else f"failed ({self.reason})"
        return f"the run {what}: {self.detail}" if self.detail else f"the run {what}"


class ConversationBusy(StepwellError):
    """A message with `if_busy="reject"` was sent while a run was active. Nothing was stored."""


class OverBudget(StepwellError):
    """A model call was not made, or not finished, because the run's budget cannot cover it."""

    retryable = False
    reason: ClassVar[Reason] = "budget"
    """What the run fails with."""


class OverCap(OverBudget):
    """A model call was not made, or not finished, because its tenant's cap cannot cover it."""

    reason: ClassVar[Reason] = "cap"


class WaitForCap(Exception):
    """A model call was not made, and its step is to begin again once the tenant's cap has room."""

    def __init__(self, signal: str, seconds: float) -> None:
        super().__init__("the call waits for its tenant's cap")
        self.signal = signal
        self.seconds = seconds


class ToolError(StepwellError):
    """Raise this in a tool to roll back its writes and tell the model why, with no retry."""


class NeedsApproval(StepwellError):
    """Raise this in a tool to roll back its writes and ask a person to approve the call.

    Once they have, the tool is called again, and `ctx.approved` is true.

    Args:
        details: What the approver is shown besides the call: up to 64 KiB as JSON.
    """

    def __init__(self, details: object = None) -> None:
        super().__init__()  # The details stay out of the message, and so out of logs and spans.
        try:
            text = json_text.encode(details, "an approval's `details`", _MAX_DETAILS_BYTES)
        except InvalidInput as error:
            raise StepMisuse(str(error)) from None
        self.details: Any = json.loads(text)


class ToolsetError(StepwellError):
    """Raise this in a toolset whose source, such as a server, does not answer. The job is retried.

    Args:
        retry_after: If the source is only busy, how many seconds to wait, with no attempt spent.
        max_attempts: How often a run tries to list its tools, if less often than a turn is tried.
    """

    def __init__(
        self, message: str, *, retry_after: float | None = None, max_attempts: int | None = None
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.max_attempts = max_attempts


class ContextFunctionError(StepwellError):
    """A function of the context, such as `instructions=`, raised or did not return in time."""


class StepMisuse(StepwellError):
    """A step or tool broke a rule of the run, which another attempt would break again."""

    retryable = False
