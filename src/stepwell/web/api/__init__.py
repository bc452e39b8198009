"""The JSON API. Each function's docstring and types make its entry in the OpenAPI document."""

from stepwell.web.api import (
    approvals,
    conversations,
    fleet,
    job_changes,
    jobs,
    queues,
    schedules,
    storage,
    workflows,
)

ALL = [
    endpoint
    for module in (
        conversations,
        approvals,
        jobs,
        job_changes,
        workflows,
        schedules,
        queues,
        fleet,
        storage,
    )
    for endpoint in module.endpoints
]
