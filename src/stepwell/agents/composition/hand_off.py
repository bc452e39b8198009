"""The tool that hands a conversation to another agent, which goes on with the same run.

The tool only returns a receipt. The next turn finds that receipt, and makes the hand-off.
"""

from stepwell.agents.approvals.policy import ApprovalPolicy
from stepwell.agents.context_window.hand_off import receipt
from stepwell.agents.definition.config import AgentConfig
from stepwell.agents.steps.tool import Tool
from stepwell.errors import ConfigError


def hand_off_tool(
    giver: AgentConfig,
    recipient: AgentConfig,
    name: str,
    description: str | None,
    approval_policy: ApprovalPolicy,
) -> Tool:
    if recipient is giver:
        raise ConfigError(f"{giver.name} cannot hand a conversation to itself")
    if (recipient.output_type or str) != (giver.output_type or str):
        raise ConfigError(
            f"{recipient.name} ends {giver.name}'s runs, so it needs the same output="
        )

    async def transfer() -> str:
        return receipt(giver.name, recipient.name)

    description = description or f"Hand the conversation to {recipient.name}."
    return Tool(transfer, name, description, approval_policy)
