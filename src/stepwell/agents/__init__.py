"""Agents whose every model turn and tool call is one job."""

from stepwell.agents.agent import Agent
from stepwell.agents.approvals.approval import Approval
from stepwell.agents.budgets.budget import Budget
from stepwell.agents.budgets.prices import Price
from stepwell.agents.budgets.rate_limited import RateLimited
from stepwell.agents.budgets.spending import Spending
from stepwell.agents.client.conversations import Conversations
from stepwell.agents.context_window.compaction import Compaction
from stepwell.agents.conversations.listing import ConversationInfo
from stepwell.agents.conversations.records import Conversation, Entry, RunInfo, StepInfo
from stepwell.agents.endings import Fail, Finish, RunResult
from stepwell.agents.errors import ConversationBusy, OverBudget, RunFailed, ToolError
from stepwell.agents.events.event import Event
from stepwell.agents.mcp import MCPServer
from stepwell.agents.models import (
    Anthropic,
    Attachment,
    Fallback,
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
    stream_text,
)
from stepwell.agents.run import Run
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.user_step import Step

__all__ = [
    "Agent",
    "Anthropic",
    "Approval",
    "Attachment",
    "Budget",
    "Compaction",
    "Context",
    "Conversation",
    "ConversationBusy",
    "ConversationInfo",
    "Conversations",
    "Entry",
    "Event",
    "Fail",
    "Fallback",
    "Finish",
    "MCPServer",
    "Message",
    "Model",
    "ModelError",
    "Native",
    "OpenAIChat",
    "OpenAIResponses",
    "OverBudget",
    "Price",
    "RateLimited",
    "Reply",
    "Request",
    "Run",
    "RunFailed",
    "RunInfo",
    "RunResult",
    "Spending",
    "Step",
    "StepInfo",
    "ToolCall",
    "ToolError",
    "ToolSpec",
    "Usage",
    "stream_text",
]
