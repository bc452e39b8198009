"""Selecting jobs with a filter, and changing all the selected jobs."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.admin.job_admin import Change
from stepwell.queue.admin.job_conditions import CONDITIONS, FAILING_IN, STATE_IN, Table, checked
from stepwell.queue.admin.job_info import BRIEF_COLUMNS, JobInfo, read_jobs
from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.states import ENDED, STATES, State

BATCH = 1000
BATCH_BYTES = 8 * 2**20

# The `jobs` view hides the columns or the indexes that these parts need.
_BY_TABLE = {"partition", "workflow", "subject", "failing", "error"}


class Filter(TypedDict, total=False):
    """Conditions that select jobs. A job must meet all of them, and None means no condition.

    Attributes:
        ids: The job has one of these ids.
        state: The job is in this state, or in one of these states.
        queue: The job is in this queue, or in one of these queues.
        worker: The job is for this worker, or for one of these workers.
        partition: The job is in this partition. This alone cannot be None, so that a missing
            tenant never selects the jobs of all tenants.
        workflow: The job belongs to the workflow or batch with this id.
        subject: The job works on this subject, or on one of these. A `JobInfo` gives a job's
            subject as `run_id`.
        failing: The job was discarded, or its last attempt failed and it is being tried again.
        error: The job is failing, and its last error has this type, or one of these types.
        tags: The job has all of these tags.
        args: The job has at least these arguments, with these values.
        created_after: The job was created at or after this time.
        created_before: The job was created strictly before this time.
    """

    ids: Collection[int] | None
    state: State | Collection[State] | None
    queue: str | Collection[str] | None
    worker: str | Collection[str] | None
    partition: str
    workflow: int | None
    subject: str | Collection[str] | None
    failing: bool | None
    error: str | Collection[str] | None
    tags: str | Collection[str] | None
    args: Mapping[str, Any] | None
    created_after: datetime | None
    created_before: datetime | None


# A bulk cancel also covers successors that are inserted while it runs, so that a chain of jobs
# cannot outrun it. It spares the follow-ups that it causes itself.
_SUCCESSOR = """parent_id is not null and not exists (
    select from {schema}.finished_jobs parent
    where parent.id = job.parent_id and parent.state <> 'completed'
)"""

# A follow-up gets the arguments at their full length, which for compressed ones is not known.
SIZE = """{schema}.stored_size(args, checkpoint, errors) * case
    when follow_up is null or pg_column_compression(args) is null then 1 else 100::bigint
end"""


class StartingPoint(NamedTuple):
    """The newest job id and the database's time when a bulk change began."""

    newest_id: int
    time: datetime


class ChangedBatch(NamedTuple):
    changed: int
    after: int | None
    """The id after which the next batch starts, or None if there are no more batches."""


class Selection:
    """A validated `Filter`, and the statements that use it."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.params: dict[str, Any] = {}
        for part, value in given.items():
            checks.one_of("filter", part, CONDITIONS)
            if part == "partition" and value is None:
                raise InvalidInput(
                    "partition cannot be None: give a name, or leave it out for every partition"
                )
            # Empty `tags` or `args` match every job and are dropped. Empty `ids` match no job.
            if value is not None and (value or value == "" or part not in ("tags", "args")):
                self.params[part] = checked(part, value)

    @property
    def is_everything(self) -> bool:
        return not self.params

    @property
    def states(self) -> set[str]:
        """The states that a matching job can be in."""
        states = set(self.params.get("state", STATES))
        if self.params.get("failing") or "error" in self.params:
            return states - {"completed", "cancelled"}
        return states

    def page(self, limit: int, before: int | None) -> Statement[list[JobInfo]]:
        """Returns one page of the matching jobs, newest first, with their large values left out."""
        below = "id < coalesce(%(before)s::bigint, 9223372036854775807)"
        where = f"{self.where('finished_jobs')} and {below}"
        if self.params.keys() & _BY_TABLE:
            newest = self._in_each_table(
                f"and {below} order by {self.order('desc')} limit %(limit)s"
            )
            where = (
                f"id = any(array(select id from ({newest}) ids order by id desc limit %(limit)s))"
            )
        return Statement(
            f"""
            select {BRIEF_COLUMNS} from (
                select * from {{schema}}.jobs where {where} order by id desc limit %(limit)s
            ) page
            order by id desc
            """,
            {**self.params, "limit": limit, "before": before},
            read_jobs,
        )

    def count(self) -> Statement[int]:
        query = f"select count(*) from {{schema}}.jobs where {self.where('finished_jobs')}"
        if self.params.keys() & _BY_TABLE:
            query = f"select count(*) from ({self._in_each_table('')}) ids"
        return Statement(query, self.params, scalar)

    def tables(self, change: Change) -> list[Table]:
        """Return the tables that the change must visit.

        Live jobs come first. Otherwise a job that is revived from history would be changed twice.
        """
        states = self.states
        live: list[Table] = ["live_jobs"] if states - set(ENDED) else []
        return [*live, "finished_jobs"] if states & set(ENDED) and change != "cancel" else live

    def change(
        self, change: Change, table: Table, after: int, starting_point: StartingPoint, notify: bool
    ) -> Statement[ChangedBatch]:
        """Changes one batch of the matching jobs.

        A change copies its jobs' values while it holds their locks, so a batch of large jobs is
        short. Locking a row checks the filter again, so a job that no longer matches is left alone.
        """
        if table == "finished_jobs":
            # Skip jobs that ended after the change began, such as jobs that the pass over live jobs
            # made due.
            where = f"{self.where(table)} and finished_at <= %(time)s"
            if change == "retry" and not self.params.keys() & {"state", "ids"}:
                where += " and state <> 'completed'"  # Work that is done repeats only on request.
        else:
            successors = _SUCCESSOR if change == "cancel" else "false"
            where = f"{self.where(table)} and (id <= %(newest_id)s or {successors})"
        matching = f"from {{schema}}.{table} job where {where} and id > %(after)s"
        in_order = f"order by {self.order('asc')}"
        return Statement(
            f"""
            select cardinality({{schema}}.{change}_jobs(ids, %(notify)s)),
                   coalesce(
                       ids[cardinality(ids)],
                       (select %(after)s::bigint {matching} {in_order} limit 1)
                   )
            from (
                select array(
                    select id {matching} and id <= (
                        select max(id) from (
                            select id, sum(size) over (order by id) - size as bytes_before
                            from (
                                select id, {SIZE} as size {matching} {in_order} limit {BATCH}
                            ) batch
                        ) sized
                        where bytes_before < {BATCH_BYTES}
                    )
                    {in_order} for update
                ) as ids
                offset 0
            ) chosen
            """,
            {**self.params, **starting_point._asdict(), "after": after, "notify": notify},
            lambda rows: ChangedBatch(*rows[0]),
        )

    def where(self, table: Table, but: Collection[str] = ()) -> str:
        """Return the SQL condition on a row named `job`, without some parts. It needs `params`."""
        where = " and ".join(CONDITIONS[part] for part in self.params if part not in but) or "true"
        return where.replace("{state}", STATE_IN[table]).replace("{failing}", FAILING_IN[table])

    def order(self, direction: Literal["asc", "desc"]) -> str:
        """Return the order by id of a table's matching jobs, in the terms of the best index."""
        if "subject" in self.params:  # Sorting its few jobs beats a walk over all jobs by id.
            return f"id + 0 {direction}"
        keys = ["partition", "id"] if "partition" in self.params else ["id"]
        return ", ".join(f"{key} {direction}" for key in keys)

    def _in_each_table(self, rest: str) -> str:
        return " union all ".join(
            f"(select id from {{schema}}.{table} job where {self.where(table)} {rest})"
            for table in STATE_IN
        )


def starting_point() -> Statement[StartingPoint]:
    query = "select {schema}.newest_job_id(), clock_timestamp()"
    return Statement(query, {}, lambda rows: StartingPoint(*rows[0]))
