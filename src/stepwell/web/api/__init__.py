"""The JSON API. Each function's docstring and types make its entry in the OpenAPI document."""

from stepwell.web.api import (
    approvals,
    conversations,
    fleet,
    job_changes,
    jobs,
    queues,
    storage,
    workflows,
)

ALL = [
    endpoint
    for module in (conversations, approvals, jobs, job_changes, workflows, queues, fleet, storage)
    for endpoint in module.endpoints
]
