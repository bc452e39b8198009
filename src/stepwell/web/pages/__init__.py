"""The pages. They only read: their buttons call the API."""

from stepwell.web.pages import (
    approvals,
    conversation_list,
    conversations,
    jobs,
    overview,
    schedules,
    storage,
    trials,
    turns,
    usage,
    workflows,
)

ALL = [
    endpoint
    for module in (
        overview,
        jobs,
        workflows,
        schedules,
        conversation_list,
        conversations,
        turns,
        approvals,
        trials,
        usage,
        storage,
    )
    for endpoint in module.endpoints
]
