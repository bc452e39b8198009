"""The pages. They only read: their buttons call the API."""

from stepwell.web.pages import conversations, jobs, overview, schedules, storage, workflows

ALL = [
    endpoint
    for module in (overview, jobs, workflows, schedules, conversations, storage)
    for endpoint in module.endpoints
]
