"""The JSON API. Each function's docstring and types make its entry in the OpenAPI document."""

from stepwell.web.api import (
    approvals,
    conversation_list,
    conversations,
    deleted,
    fleet,
    job_changes,
    jobs,
    queues,
    schedules,
    spending,
    storage,
    trials,
    turns,
    workflows,
)

ALL = [
    endpoint
    for module in (
        conversation_list,
        conversations,
        turns,
        approvals,
        trials,
        spending,
        jobs,
        job_changes,
        workflows,
        schedules,
        queues,
        fleet,
        storage,
        deleted,
    )
    for endpoint in module.endpoints
]
