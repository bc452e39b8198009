"""The parts of a job filter: what each one accepts, and its condition in SQL."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from stepwell.errors import InvalidInput
from stepwell.queue import checks, json_text
from stepwell.queue.jobs.states import STATES
from stepwell.queue.jobs.values import forms

Table = Literal["live_jobs", "finished_jobs"]

STATE_IN: dict[Table, str] = {"live_jobs": "{schema}.state_of(job)", "finished_jobs": "state"}

# A live job is failing from an attempt that recorded an error until one that ends without. Its
# state does not show that, since a retry that has fallen due is `available` like any other job. An
# attempt that was handed back with an error, as for a missing key, began its wait with that error.
FAILING_IN: dict[Table, str] = {
    "live_jobs": """errors is not null and (
        retrying or rescues > 0 or ((errors -> -1 ->> 'at')::timestamptz >= wait_began_at) is true
    )""",
    "finished_jobs": "state = 'discarded' and errors is not null",
}
ERROR_KIND = "errors -> -1 ->> 'type'"

# With `any`, the partition stays a part of the order, which only the index on partitions can give.
# The planner would otherwise walk all jobs by id for a tenant that it believes to have many.
IN_PARTITION = "partition = any(array[%(partition)s::text]) and partition <> ''"

CONDITIONS = {
    "ids": "id = any(%(ids)s::bigint[])",
    "state": "{state} = any(%(state)s::text[])",
    "queue": "queue = any(%(queue)s::text[])",
    "worker": "worker = any(%(worker)s::text[])",
    "partition": IN_PARTITION,
    "workflow": """id in (select job_id from {schema}.workflow_jobs
                          where workflow_id = %(workflow)s)""",
    # The subquery hides how many there are, which would make the planner give up the index.
    "subject": "subject = any(array(select unnest(%(subject)s::text[])))",
    "failing": "({failing}) = %(failing)s",
    "error": f"{{failing}} and {ERROR_KIND} = any(%(error)s::text[])",
    "tags": "tags @> %(tags)s::text[]",
    "args": """(select bool_or(stored || {schema}.comparable(wanted::json) = stored)
                from {schema}.comparable(args) stored, unnest(%(args)s::text[]) wanted)""",
    "created_after": "created_at >= %(created_after)s::timestamptz",
    "created_before": "created_at < %(created_before)s::timestamptz",
}


def checked(part: str, value: Any) -> object:
    match part:
        case "ids":
            if isinstance(value, str) or not isinstance(value, Collection):
                raise InvalidInput(f"ids must be a list of job ids, not {type(value).__name__}")
            return [checks.job_id(each) for each in value]
        case "partition":
            return checks.name(part, value)
        case "workflow":
            return checks.integer(part, value, 1, 2**63 - 1)
        case "failing":
            if not isinstance(value, bool):
                raise InvalidInput(f"failing must be True or False, not {type(value).__name__}")
            return value
        case "subject" | "error":
            is_list = isinstance(value, Collection) and not isinstance(value, str)
            return [checks.name(part, each, 512) for each in (value if is_list else [value])]
        case "args":
            if not isinstance(value, Mapping):
                raise InvalidInput(f"args must be a mapping, not {type(value).__name__}")
            # A model is stored with only the fields that are set, but older jobs have all of them.
            whole = json_text.encode(dict(value), "the filter's args")
            return sorted({whole, forms.as_set("the filter", dict(value))})
        case "created_after" | "created_before":
            return checks.moment(part, value)
    names = checks.names(part, [value] if isinstance(value, str) else value, most=1000)
    return [checks.one_of("state", name, STATES) for name in names] if part == "state" else names
