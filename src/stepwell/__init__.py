"""A PostgreSQL job queue for Python, and on it a runtime for LLM agents."""

from stepwell.errors import (
    ClaimLost,
    ConfigError,
    DatabaseUnavailable,
    InvalidInput,
    NotFound,
    ProcessDied,
    ResourceError,
    ResultNotStored,
    SchemaError,
    StepwellError,
)
from stepwell.queue.admin.job_filter import Filter
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.admin.queue_admin import QueueInfo
from stepwell.queue.checks import Duration
from stepwell.queue.cron.cron_entries import Missed
from stepwell.queue.cron.schedule_info import ScheduleInfo
from stepwell.queue.db.migration import Migration
from stepwell.queue.encryption.keyring import MissingKey
from stepwell.queue.flows.graph import Batch, Grow, IfFailed, Workflow
from stepwell.queue.flows.sequences import HaltedSequence
from stepwell.queue.flows.signals import Signal
from stepwell.queue.flows.upstream import Upstream
from stepwell.queue.flows.workflows import WorkflowInfo, WorkflowJob, WorkflowRef, WorkflowState
from stepwell.queue.jobs.job_error import Ended, JobError
from stepwell.queue.jobs.new_job import CommonOptions, FollowUp, JobRef, NewJob, Options
from stepwell.queue.jobs.returns import Cancel, Next, Snooze, Wait
from stepwell.queue.jobs.states import State
from stepwell.queue.jobs.unique import Unique
from stepwell.queue.limits.queue_limits import LimitChanges, Limits
from stepwell.queue.limits.rates import Cost, Rate
from stepwell.queue.storage.prune import Retention
from stepwell.runtime.app import App, WorkerDecorator
from stepwell.runtime.chunks.worker import ChunkDecorator, ChunkWorker, Member
from stepwell.runtime.client.encryption import Encryption, KeyUse
from stepwell.runtime.client.jobs import Jobs
from stepwell.runtime.client.middleware import AroundEnqueue
from stepwell.runtime.client.queues import Queues
from stepwell.runtime.client.rates import Grant, Rates
from stepwell.runtime.client.schedules import Schedules
from stepwell.runtime.client.search import JobPage, JobSummary
from stepwell.runtime.client.sequences import Sequences
from stepwell.runtime.client.signals import Signals
from stepwell.runtime.client.workflows import Workflows
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.framework.source import DatabaseSource
from stepwell.runtime.hooks import AroundRun, OnDiscard
from stepwell.runtime.job import Job
from stepwell.runtime.node.health import Health
from stepwell.runtime.node.node import Node
from stepwell.runtime.resources.resource import Resource
from stepwell.runtime.settings import Queue
from stepwell.runtime.worker import Backoff, Worker, WorkerOptions

__all__ = [
    "App",
    "AroundEnqueue",
    "AroundRun",
    "AsyncConn",
    "Backoff",
    "Batch",
    "Cancel",
    "ChunkDecorator",
    "ChunkWorker",
    "ClaimLost",
    "CommonOptions",
    "ConfigError",
    "Cost",
    "DatabaseSource",
    "DatabaseUnavailable",
    "Duration",
    "Encryption",
    "Ended",
    "Filter",
    "FollowUp",
    "Grant",
    "Grow",
    "HaltedSequence",
    "Health",
    "IfFailed",
    "InvalidInput",
    "Job",
    "JobError",
    "JobInfo",
    "JobPage",
    "JobRef",
    "JobSummary",
    "Jobs",
    "KeyUse",
    "LimitChanges",
    "Limits",
    "Member",
    "Migration",
    "Missed",
    "MissingKey",
    "NewJob",
    "Next",
    "Node",
    "NotFound",
    "OnDiscard",
    "Options",
    "ProcessDied",
    "Queue",
    "QueueInfo",
    "Queues",
    "Rate",
    "Rates",
    "Resource",
    "ResourceError",
    "ResultNotStored",
    "Retention",
    "ScheduleInfo",
    "Schedules",
    "SchemaError",
    "Sequences",
    "Signal",
    "Signals",
    "Snooze",
    "State",
    "StepwellError",
    "SyncConn",
    "Unique",
    "Upstream",
    "Wait",
    "Worker",
    "WorkerDecorator",
    "WorkerOptions",
    "Workflow",
    "WorkflowInfo",
    "WorkflowJob",
    "WorkflowRef",
    "WorkflowState",
    "Workflows",
]
