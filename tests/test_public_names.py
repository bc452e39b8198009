"""Programs are written against these names, so a change to them must be deliberate."""

import importlib
import inspect
import subprocess
from pathlib import Path

import pytest

from stepwell import App, Job
from tests.support.type_checks import MYPY

PUBLIC = {
    "stepwell": """
        App AroundEnqueue AroundRun AsyncConn Backoff Batch Cancel ChunkDecorator ChunkWorker
        ClaimLost CommonOptions ConfigError Cost DatabaseSource DatabaseUnavailable Duration
        Encryption Ended Filter FollowUp Grant Grow HaltedSequence Health IfFailed InvalidInput Job
        JobError JobInfo JobPage JobRef JobSummary Jobs KeyUse LimitChanges Limits Member Migration
        Missed MissingKey NewJob Next Node NotFound OnDiscard Options ProcessDied Queue QueueInfo
        Queues Rate Rates Resource ResourceError ResultNotStored Retention ScheduleInfo Schedules
        SchemaError Sequences Signal Signals Snooze State StepwellError SyncConn Unique Upstream
        Wait Worker WorkerDecorator WorkerOptions Workflow WorkflowInfo WorkflowJob WorkflowRef
        WorkflowState Workflows
    """,
    "stepwell.agents": """
        Agent AgentOptions Anthropic AnthropicOptions Approval ApprovalDecidedEvent
        ApprovalRequestedEvent ApprovalRule ApprovalState Approver Attachment Audience Budget
        CallOptions Cap Caps Compaction Compare Context Conversation ConversationBusy
        ConversationInfo ConversationList Conversations DataEvent Decision Difference
        EndStepDecorator Entry Event Fail Fallback Figures FileReference Finish FittedTools
        ForeignToolset Identity IfBusy ListingContext Loop LoopCall LoopTurn MCPServer Message
        MessageEvent Model ModelError ModelOptions NamedModelOptions Native NeedsApproval OfContext
        OpenAIChat OpenAIChatOptions OpenAIResponses OverBudget OverCap Price RateLimited Reason
        Reply Request ResetEvent Role Router Run RunEndedEvent RunFailed RunInfo RunResult RunStatus
        Spending Step StepDecorator StepFunction StepInfo StepOptions StepResult TextEvent ToolCall
        ToolCallEvent ToolDecorator ToolError ToolLike ToolListing ToolOptions ToolResult
        ToolResultEvent ToolSpec Toolset ToolsetError ToolsetOptions Trace Trial TrialReport
        TrialTurn Turn TurnInfo Unchanged Usage UsageKey UsageSum Verdict WaitingEvent batches_of
        read_call read_error redact resolve_model stream_text well_formed
    """,
    "stepwell.pydantic_ai": "DurableOptions PydanticModel PydanticToolset current_context durable",
    "stepwell.testing": """
        Attempted Drained Filters Outcome PerformOptions Sandbox Script ScriptedModel ScriptedServer
        clear
    """,
    "stepwell.display": "show_json show_text show_traceback",
    "stepwell.web": "Auth Token User UserAuth Viewer chat dashboard",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names_are_these(package):
    module = importlib.import_module(package)
    assert sorted(module.__all__) == PUBLIC[package].split()
    assert all(hasattr(module, name) for name in module.__all__)


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_every_client_call_has_a_blocking_twin_with_its_parameters():
    app = App()
    clients = "encryption jobs queues rates schedules sequences signals workflows"
    for owner in (App, Job, *(type(getattr(app, name)) for name in clients.split())):
        for name, method in inspect.getmembers(owner, inspect.iscoroutinefunction):
            if not name.startswith("_"):
                twin = getattr(owner, f"{name}_sync")
                assert not inspect.iscoroutinefunction(twin)
                assert parameters(twin) == parameters(method)


@pytest.mark.slow
def test_a_program_with_the_public_methods_and_keywords_passes_strict_mypy(tmp_path):
    program = Path(__file__).with_name("public_program.py")
    command = [*MYPY, "-c", program.read_text()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
