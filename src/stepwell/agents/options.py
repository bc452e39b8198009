"""The keywords that an agent, its tools and its steps take. A type checker refuses any other."""

from collections.abc import Collection, Mapping
from typing import Any, Generic, Literal, TypedDict

from typing_extensions import TypeVar

from stepwell.agents.approvals.policy import ApprovalRule
from stepwell.agents.budgets.budget import Budget
from stepwell.agents.budgets.prices import Price
from stepwell.agents.context_window.compaction import Compaction
from stepwell.agents.definition.context_function import OfContext
from stepwell.agents.steps.loop.loop import Loop
from stepwell.queue.checks import Duration
from stepwell.queue.jobs.new_job import CommonOptions
from stepwell.runtime.worker import Backoff

C = TypeVar("C", default=Any)


class AgentOptions(TypedDict, total=False):
    """The settings of an `Agent` that do not depend on its types. `Agent` describes each."""

    output_retries: int
    budget: Budget | None
    prices: Mapping[str, Price] | None
    compaction: Compaction | None
    max_result_length: int | None
    max_turns: int
    max_steps: int
    queue: str
    deadline: Duration
    deploy_grace: Duration
    retention: Duration | None
    loop: Loop | None


class StepOptions(CommonOptions, total=False):
    """What `@agent.step` takes: `CommonOptions`, and these.

    Attributes:
        name: The step's name; by default the function's.
        aliases: The step's former names, whose jobs it also runs.
        backoff: Decides how long to wait after a failed attempt.
        isolate: With `"process"`, each attempt runs in a child process, as a worker's can.
    """

    name: str
    aliases: Collection[str]
    backoff: Backoff
    isolate: Literal["process"]


class CallOptions(CommonOptions, total=False):
    """How the calls of any tool run, even of one that a loop offers: `CommonOptions`, and these.

    Attributes:
        backoff: Decides how long to wait after a failed attempt.
        approval_timeout: How long an approval stays open; for ever by default.
        approver: Who decides an approval: an operator, which is the default, or the end user.
        approval_on_message: Whether a new message supersedes an open approval, as by default.
        show: Whether end users see a call's arguments and result. By default they see its name.
    """

    backoff: Backoff
    approval_timeout: Duration | None
    approver: Literal["operator", "user"]
    approval_on_message: Literal["supersede", "keep"]
    show: bool


class ToolsetOptions(CallOptions, Generic[C], total=False):
    """What `tools_from` takes for all of a toolset's tools: `CallOptions`, and these.

    Attributes:
        approval: True, or a function of some of the arguments that says whether to ask a person.
        sequential: Whether a call runs alone, after the earlier calls of its reply.
        when: A function of the context, which says whether the tool is offered and may run.
    """

    approval: ApprovalRule
    sequential: bool
    when: OfContext[C, bool] | None


class ToolOptions(ToolsetOptions[C], total=False):
    """What `@agent.tool` takes: `ToolsetOptions`, and these.

    Attributes:
        name: What the model calls the tool; by default the function's name.
        aliases: The tool's former names, whose jobs it also runs.
        description: What the model is told of the tool, in place of the docstring.
        isolate: With `"process"`, each attempt runs in a child process, as a worker's can.
    """

    name: str
    aliases: Collection[str]
    description: str | None
    isolate: Literal["process"]
