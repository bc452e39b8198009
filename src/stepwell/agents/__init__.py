"""Agents whose every model turn and tool call is one job."""

from stepwell.agents.agent import Agent
from stepwell.agents.approvals.approval import Approval, ApprovalState, Approver, Decision
from stepwell.agents.approvals.policy import ApprovalRule
from stepwell.agents.budgets.budget import Budget
from stepwell.agents.budgets.prices import Price
from stepwell.agents.budgets.rate_limited import RateLimited
from stepwell.agents.budgets.spending import Spending
from stepwell.agents.client.conversations import Conversations
from stepwell.agents.client.submission import IfBusy, Trace, Unchanged
from stepwell.agents.context_window.compaction import Compaction
from stepwell.agents.conversations.listing import ConversationInfo, ConversationList
from stepwell.agents.conversations.records import Conversation, Entry, RunInfo
from stepwell.agents.conversations.step_info import StepInfo
from stepwell.agents.decorators import EndStepDecorator, StepDecorator, ToolDecorator
from stepwell.agents.definition.context_function import OfContext
from stepwell.agents.definition.listing import ListingContext, ToolListing
from stepwell.agents.endings import Fail, Finish, Reason, RunResult
from stepwell.agents.errors import (
    ConversationBusy,
    NeedsApproval,
    OverBudget,
    OverCap,
    RunFailed,
    ToolError,
    ToolsetError,
)
from stepwell.agents.events.event import (
    ApprovalDecidedEvent,
    ApprovalRequestedEvent,
    DataEvent,
    Event,
    MessageEvent,
    ResetEvent,
    RunEndedEvent,
    TextEvent,
    ToolCallEvent,
    ToolResultEvent,
    WaitingEvent,
)
from stepwell.agents.ledger.caps import Cap, Caps
from stepwell.agents.ledger.sums import UsageKey, UsageSum
from stepwell.agents.mcp import MCPServer
from stepwell.agents.models import (
    Anthropic,
    Attachment,
    Fallback,
    FileReference,
    Message,
    Model,
    ModelError,
    Native,
    OpenAIChat,
    OpenAIResponses,
    Reply,
    Request,
    ToolCall,
    ToolSpec,
    Usage,
    resolve_model,
    stream_text,
)
from stepwell.agents.models.http.failures import read_error
from stepwell.agents.models.http.normalize import well_formed
from stepwell.agents.models.http.options import AnthropicOptions, ModelOptions, OpenAIChatOptions
from stepwell.agents.models.http.redaction import redact
from stepwell.agents.models.identity import Identity
from stepwell.agents.models.message import Role
from stepwell.agents.models.resolve import NamedModelOptions
from stepwell.agents.models.router import Router
from stepwell.agents.models.schemas.fitted_tools import FittedTools
from stepwell.agents.models.tool_spec import ToolLike
from stepwell.agents.models.wire import read_call
from stepwell.agents.options import (
    AgentOptions,
    CallOptions,
    StepOptions,
    ToolOptions,
    ToolsetOptions,
)
from stepwell.agents.run import Run
from stepwell.agents.runs.store import RunStatus
from stepwell.agents.steps.batches import batches_of
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.loop.call import LoopCall
from stepwell.agents.steps.loop.loop import Loop
from stepwell.agents.steps.loop.turn import LoopTurn
from stepwell.agents.steps.results.result import ToolResult
from stepwell.agents.steps.toolset import ForeignToolset, Toolset
from stepwell.agents.steps.user_step import Step, StepFunction, StepResult, Turn
from stepwell.agents.trials.comparison import Compare, Difference
from stepwell.agents.trials.records import Figures, TrialReport, TrialTurn, Verdict
from stepwell.agents.trials.trial import Trial
from stepwell.agents.turn_inputs.reading import TurnInfo
from stepwell.agents.visibility.end_users import Audience

__all__ = [
    "Agent",
    "AgentOptions",
    "Anthropic",
    "AnthropicOptions",
    "Approval",
    "ApprovalDecidedEvent",
    "ApprovalRequestedEvent",
    "ApprovalRule",
    "ApprovalState",
    "Approver",
    "Attachment",
    "Audience",
    "Budget",
    "CallOptions",
    "Cap",
    "Caps",
    "Compaction",
    "Compare",
    "Context",
    "Conversation",
    "ConversationBusy",
    "ConversationInfo",
    "ConversationList",
    "Conversations",
    "DataEvent",
    "Decision",
    "Difference",
    "EndStepDecorator",
    "Entry",
    "Event",
    "Fail",
    "Fallback",
    "Figures",
    "FileReference",
    "Finish",
    "FittedTools",
    "ForeignToolset",
    "Identity",
    "IfBusy",
    "ListingContext",
    "Loop",
    "LoopCall",
    "LoopTurn",
    "MCPServer",
    "Message",
    "MessageEvent",
    "Model",
    "ModelError",
    "ModelOptions",
    "NamedModelOptions",
    "Native",
    "NeedsApproval",
    "OfContext",
    "OpenAIChat",
    "OpenAIChatOptions",
    "OpenAIResponses",
    "OverBudget",
    "OverCap",
    "Price",
    "RateLimited",
    "Reason",
    "Reply",
    "Request",
    "ResetEvent",
    "Role",
    "Router",
    "Run",
    "RunEndedEvent",
    "RunFailed",
    "RunInfo",
    "RunResult",
    "RunStatus",
    "Spending",
    "Step",
    "StepDecorator",
    "StepFunction",
    "StepInfo",
    "StepOptions",
    "StepResult",
    "TextEvent",
    "ToolCall",
    "ToolCallEvent",
    "ToolDecorator",
    "ToolError",
    "ToolLike",
    "ToolListing",
    "ToolOptions",
    "ToolResult",
    "ToolResultEvent",
    "ToolSpec",
    "Toolset",
    "ToolsetError",
    "ToolsetOptions",
    "Trace",
    "Trial",
    "TrialReport",
    "TrialTurn",
    "Turn",
    "TurnInfo",
    "Unchanged",
    "Usage",
    "UsageKey",
    "UsageSum",
    "Verdict",
    "WaitingEvent",
    "batches_of",
    "read_call",
    "read_error",
    "redact",
    "resolve_model",
    "stream_text",
    "well_formed",
]
