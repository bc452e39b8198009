"""An agent as another agent's tool. Each call is a child run in its own conversation."""

from typing import Any

from stepwell.agents import ids
from stepwell.agents.approvals.policy import ApprovalPolicy
from stepwell.agents.client.submission import Parent, Sender, Submission
from stepwell.agents.conversations.records import show
from stepwell.agents.models import Message
from stepwell.agents.runs import store
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.results.result import ToolResult
from stepwell.agents.steps.tool import Tool, result_is_shown
from stepwell.agents.steps.waiting import TRANSIENT_ERRORS, TRY_LATER, wait_for
from stepwell.agents.visibility.failures import told_of_run
from stepwell.agents.visibility.reasoning import SECTIONS
from stepwell.telemetry import tool_calls


def delegate_tool(
    sender: Sender, name: str, description: str | None, approval_policy: ApprovalPolicy
) -> Tool:
    """Make the tool that starts child runs. `sender` sends messages to the child agent."""
    child, database = sender.agent, sender.database

    async def delegate(ctx: Context[Any], request: str) -> Any:
        """
        Args:
            request: The task, with all that is needed for it. Nothing else of this conversation
                is passed on.
        """
        try:
            return await run_child(ctx, request)
        except TRANSIENT_ERRORS:
            return TRY_LATER

    async def run_child(ctx: Context[Any], request: str) -> Any:
        step = ctx._step
        # Both ids are derived from the call, so another attempt finds the same child run.
        conversation = ids.new_conversation_id(child.name, ctx.idempotency_key)
        run_id = ids.new_run_id(conversation, ctx.idempotency_key)
        ended = await database.run(store.ended([run_id])) if step.has_waited else {run_id: None}
        if (outcome := ended.get(run_id)) is not None:
            summary, output = outcome
            step.usage.count_children(summary.usage)
            if summary.reason is None:
                if (typed := child.config.output) is not None:
                    return typed.as_validated(output)
                if not (isinstance(output, str) and result_is_shown(step)):
                    return output
                left = await database.run(show(conversation))
                return ToolResult(output, marks=_marks_of_answer(left.messages if left else []))
            failure = f"Error: {child.name} failed ({summary.reason}): {told_of_run(summary)}"
            calls = await database.run(store.sub_agent_calls(step.run.id, ctx.job.id))
            return ToolResult(failure + calls, is_error=True)
        if run_id in ended:
            if ctx.job.checkpoint is not None:
                return ToolResult(
                    f"Error: the conversation of {child.name} was deleted.", is_error=True
                )
            submission = Submission(sender, conversation, request, ctx.idempotency_key)
            submission.opening_as(step.run.context, step.run.options)
            submission.within(tool_calls.span_of(step.run.trace, ctx.job.id))
            position = step.at + (step.call or 0)
            parent = Parent(step.run.id, ctx.job.id, step.run.context, step.run.budget, position)
            await submission.under(parent).submit(None, wait=False)
            await ctx.job.save_checkpoint(run_id)
        return wait_for("child", ctx.job.id)

    return Tool(delegate, name, description or f"Give a task to {child.name}.", approval_policy)


def _marks_of_answer(messages: list[Message]) -> dict[str, Any]:
    """The sections that the child was asked for are kept from end users here too."""
    answer = next((each for each in reversed(messages) if each.role == "assistant"), None)
    names = answer and answer.marks and answer.marks.get(SECTIONS)
    return {SECTIONS: names} if names else {}
