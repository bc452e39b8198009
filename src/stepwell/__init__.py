"""A PostgreSQL job queue for Python, and on it a runtime for LLM agents."""

from stepwell.errors import (
    ClaimLost,
    ConfigError,
    DatabaseUnavailable,
    InvalidInput,
    NotFound,
    SchemaError,
    StepwellError,
)
from stepwell.queue.admin.job_admin import JobInfo
from stepwell.queue.admin.queue_admin import QueueInfo
from stepwell.queue.encryption.keyring import MissingKey
from stepwell.queue.flows.graph import Batch, Grow, Workflow
from stepwell.queue.flows.sequences import HaltedSequence
from stepwell.queue.flows.signals import Signal
from stepwell.queue.flows.upstream import Upstream
from stepwell.queue.flows.workflows import WorkflowInfo, WorkflowJob, WorkflowRef
from stepwell.queue.jobs.job_error import Ended, JobError
from stepwell.queue.jobs.new_job import JobRef, NewJob
from stepwell.queue.jobs.returns import Cancel, Next, Snooze, Wait
from stepwell.queue.jobs.unique import Unique
from stepwell.queue.limits.queue_limits import Limits
from stepwell.queue.limits.rates import Cost, Rate
from stepwell.queue.storage.prune import Retention
from stepwell.runtime.app import App
from stepwell.runtime.chunks.worker import ChunkWorker, Member
from stepwell.runtime.client.encryption import KeyUse
from stepwell.runtime.client.rates import Grant
from stepwell.runtime.job import Job
from stepwell.runtime.node.health import Health
from stepwell.runtime.node.node import Node
from stepwell.runtime.settings import Queue
from stepwell.runtime.worker import Worker

__all__ = [
    "App",
    "Batch",
    "Cancel",
    "ChunkWorker",
    "ClaimLost",
    "ConfigError",
    "Cost",
    "DatabaseUnavailable",
    "Ended",
    "Grant",
    "Grow",
    "HaltedSequence",
    "Health",
    "InvalidInput",
    "Job",
    "JobError",
    "JobInfo",
    "JobRef",
    "KeyUse",
    "Limits",
    "Member",
    "MissingKey",
    "NewJob",
    "Next",
    "Node",
    "NotFound",
    "Queue",
    "QueueInfo",
    "Rate",
    "Retention",
    "SchemaError",
    "Signal",
    "Snooze",
    "StepwellError",
    "Unique",
    "Upstream",
    "Wait",
    "Worker",
    "Workflow",
    "WorkflowInfo",
    "WorkflowJob",
    "WorkflowRef",
]
