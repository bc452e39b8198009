"""Workflows and batches that are yet to be enqueued."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, NamedTuple

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.jobs.new_job import NewJob, require_job
from stepwell.queue.jobs.returns import Next

MAX_JOBS = 100_000
MAX_DEPENDENCIES = 500_000
MAX_ARGUMENT_BYTES = 64 * 2**20

IfFailed = Literal["cancel", "run"]
"""Whether to cancel a job or run it anyway if a job that it depends on does not complete."""


class Graph(NamedTuple):
    """A validated workflow.

    `graph_fields` has each job's name and dependencies, as the SQL function `add_to_workflow` reads
    them.
    """

    name: str
    jobs: list[NewJob]
    graph_fields: list[dict[str, Any]]

    def wire(self, specs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Return the workflow in the form that the database reads.

        `specs` are the specs of `jobs`, after middleware and encryption have been applied.
        """
        if (size := sum(len(spec["args"]) for spec in specs)) > MAX_ARGUMENT_BYTES:
            raise InvalidInput(
                f'the arguments in workflow "{self.name}" take {size:,} bytes, past the limit of '
                f"{MAX_ARGUMENT_BYTES:,}: have a job add the rest with Grow"
            )
        jobs = [{**spec, **more} for spec, more in zip(specs, self.graph_fields, strict=True)]
        for job in jobs:
            if "unique" in job:
                raise InvalidInput(
                    f"{job['worker']}: a job in a workflow cannot be unique, since its twin would "
                    "not belong to it: give it .options(unique=None)"
                )
            if "sequence" in job and "waiting_for" in job:
                raise InvalidInput(
                    f"{job['worker']}: a job that waits for others cannot be in a sequence"
                )
        return {"name": self.name, "jobs": jobs}


class _Added(NamedTuple):
    name: str | None
    job: NewJob
    after: Sequence[str]
    if_failed: str


class Workflow:
    """A graph of jobs, to be enqueued all at once by `app.workflows.enqueue`.

    Args:
        name: The name that listings show. It need not be unique.
        on_success: A job that runs once all the others have completed.
        on_end: A job that runs once all the others have ended, in whatever way.
    """

    def __init__(
        self, name: str, *, on_success: NewJob | None = None, on_end: NewJob | None = None
    ) -> None:
        self.name = checks.name("a workflow's name", name)
        self._added: list[_Added] = []
        self._positions: dict[str, int] = {}
        self._callbacks = [
            _Added(None, require_job(job), (), if_failed)
            for job, if_failed in [(on_success, "cancel"), (on_end, "run")]
            if job is not None
        ]

    def add(
        self,
        name: str | None,
        job: NewJob,
        *,
        after: str | Iterable[str] = (),
        if_failed: IfFailed = "cancel",
    ) -> None:
        """Add a job that starts once the jobs named in `after` have ended.

        The jobs in `after` may be added later. If one of them is cancelled or discarded,
        `if_failed` says whether to `cancel` this job or to `run` it anyway. `name` may be None if
        no other job refers to this job.
        """
        if len(self._added) == MAX_JOBS:
            raise InvalidInput(
                f"a workflow starts with {MAX_JOBS:,} jobs at most: have a job add more with Grow"
            )
        given = after if isinstance(after, Iterable) and not isinstance(after, str) else [after]
        needs = list(dict.fromkeys(checks.name("each of after", need) for need in given))
        policy = checks.one_of("if_failed", if_failed, ("cancel", "run"))
        added = _Added(name, require_job(job), needs, policy)
        if name is not None:
            if checks.name("a job's name", name) in self._positions:
                raise InvalidInput(f'workflow "{self.name}" has a job named "{name}" already')
            self._positions[name] = len(self._added)
        self._added.append(added)

    def _checked(self) -> Graph:
        """Raises `InvalidInput` for a cycle, or a name in `after` that no job has."""
        self._refuse_bad_edges()
        everyone = range(len(self._added))
        needs: list[Sequence[int]] = [
            [self._positions[name] for name in added.after] for added in self._added
        ]
        needs += [everyone] * len(self._callbacks)
        members = self._added + self._callbacks
        graph_fields: list[dict[str, Any]] = [
            {"name": member.name, "feeds": [], "needs_success": member.if_failed == "cancel"}
            for member in members
        ]
        for position, needed in enumerate(needs):
            if needed:
                graph_fields[position]["waiting_for"] = len(needed)
            if position not in everyone:
                graph_fields[position]["callback"] = True
            for need in needed:
                graph_fields[need]["feeds"].append(position)
        return Graph(self.name, [member.job for member in members], graph_fields)

    def _refuse_bad_edges(self) -> None:
        if (edges := sum(len(added.after) for added in self._added)) > MAX_DEPENDENCIES:
            raise InvalidInput(
                f'workflow "{self.name}" has {edges:,} dependencies, past the limit of '
                f"{MAX_DEPENDENCIES:,}: put one job between the two wide layers"
            )
        for added in self._added:
            for need in added.after:
                if need not in self._positions:
                    raise InvalidInput(
                        f'"{added.name or added.job.worker}" is to run after "{need}", but no job '
                        f'of that name was added to workflow "{self.name}"'
                    )
        try:
            TopologicalSorter({added.name: added.after for added in self._added}).prepare()
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise InvalidInput(f'workflow "{self.name}" has a cycle: {cycle:.2000}') from None


class Batch(Workflow):
    """A workflow whose jobs are independent, and have no names."""

    def __init__(
        self,
        jobs: Iterable[NewJob],
        *,
        on_success: NewJob | None = None,
        on_end: NewJob | None = None,
        name: str = "batch",
    ) -> None:
        super().__init__(name, on_success=on_success, on_end=on_end)
        if not isinstance(jobs, Iterable):
            raise InvalidInput(f"Batch takes a list of jobs, not {type(jobs).__name__}")
        for job in jobs:
            self.add(None, job)


class Grow(Next):
    """Complete this job with `result`, and add the jobs of `more` to its workflow in that commit.

    Whatever waits for this job then waits for the new jobs too. If this job is in no workflow, a
    new workflow is started.
    """

    __slots__ = ("graph",)

    def __init__(self, more: Workflow, *, result: Any = None) -> None:
        self.graph = graph_of(more)
        super().__init__(*self.graph.jobs, result=result)


def graph_of(workflow: object) -> Graph:
    if not isinstance(workflow, Workflow):
        raise InvalidInput(f"expected a Workflow or a Batch, not {type(workflow).__name__}")
    return workflow._checked()
