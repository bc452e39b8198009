"""`app.workflows`: enqueueing, reading and managing workflows and batches."""

import builtins
from typing import Literal, get_args

from stepwell.errors import NotFound
from stepwell.queue import checks
from stepwell.queue.flows import workflows
from stepwell.queue.flows.graph import Workflow, graph_of
from stepwell.queue.flows.workflows import WorkflowInfo, WorkflowJob, WorkflowRef, WorkflowState
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.database import Database


class Workflows:
    """`app.workflows`: enqueues, reads, cancels and retries workflows and batches.

    A method that takes an id raises `NotFound` if there is no such workflow.
    """

    def __init__(self, database: Database, enqueuer: Enqueuer) -> None:
        self._database = database
        self._enqueuer = enqueuer

    async def enqueue(self, workflow: Workflow, *, conn: AsyncConn | None = None) -> WorkflowRef:
        """Enqueue all of the workflow's jobs or none, and commit.

        With `conn`, the jobs join that connection's transaction instead, which is left open.
        """
        graph = graph_of(workflow)
        conn = await self._database.joined(conn)
        jobs = await self._enqueuer.resolve(graph.jobs, conn)
        with self._enqueuer.sending(jobs, hint=conn is None) as send:
            insert = workflows.insert(graph, send.specs, self._enqueuer.notify)
            ref = await self._database.run(insert, conn)
            send.inserted(ref.job_ids)
        return ref

    def enqueue_sync(self, workflow: Workflow, *, conn: SyncConn | None = None) -> WorkflowRef:
        """The blocking form of `enqueue`."""
        graph = graph_of(workflow)
        conn = self._database.joined_sync(conn)
        jobs = self._enqueuer.resolve_sync(graph.jobs, conn)
        with self._enqueuer.sending(jobs, hint=conn is None) as send:
            insert = workflows.insert(graph, send.specs, self._enqueuer.notify)
            ref = self._database.run_sync(insert, conn)
            send.inserted(ref.job_ids)
        return ref

    async def get(self, workflow_id: int) -> WorkflowInfo:
        """Return the workflow's current state."""
        for info in await self._database.run(workflows.get(_id(workflow_id))):
            return info
        raise await self._database.explained(
            NotFound(f"there is no workflow {workflow_id}: it was never committed, or is pruned")
        )

    async def wait(self, workflow_id: int, timeout: checks.Duration | None = None) -> WorkflowInfo:
        """Wait until all of the workflow's jobs and callbacks have ended, and return the workflow.

        Raises `TimeoutError` if `timeout` passes first.
        """
        seconds = None if timeout is None else checks.seconds("timeout", timeout)
        try:
            await self._database.watch(workflows.ended, _id(workflow_id), seconds)
        except TimeoutError:
            raise TimeoutError(f"workflow {workflow_id} still runs after {seconds:g} s") from None
        return await self.get(workflow_id)

    async def list(
        self, *, limit: int = 50, before: int | None = None, state: WorkflowState | None = None
    ) -> builtins.list[WorkflowInfo]:
        """List workflows, newest first. For the next page, pass the last id as `before`."""
        page = workflows.page(
            checks.page_size(limit),
            None if before is None else _id(before),
            None if state is None else checks.one_of("state", state, get_args(WorkflowState)),
        )
        return await self._database.run(page)

    async def jobs(
        self, workflow_id: int, *, limit: int = 1000, after: int | None = None
    ) -> builtins.list[WorkflowJob]:
        """List the workflow's jobs in id order. For the next page, pass the last id as `after`."""
        size = checks.page_size(limit)
        page = workflows.members(_id(workflow_id), size, checks.job_id(after or 0))
        if not (members := await self._database.run(page)):
            await self.get(workflow_id)
        return members

    async def cancel(self, workflow_id: int) -> int:
        """Cancel the workflow's live jobs, and return how many were cancelled.

        The `on_end` callback is not cancelled, and then runs.
        """
        return await self._change("cancel", workflow_id)

    async def retry(self, workflow_id: int) -> int:
        """Retry the workflow's cancelled and discarded jobs, and return how many were retried.

        The jobs run in the order of their dependencies.
        """
        return await self._change("retry", workflow_id)

    def wait_sync(self, workflow_id: int, timeout: checks.Duration | None = None) -> WorkflowInfo:
        """The blocking form of `wait`."""
        self._database.refuse_to_block("wait", timeout)
        return self._database.block_on(self.wait(workflow_id, timeout))

    get_sync = blocking(get)
    list_sync = blocking(list)
    jobs_sync = blocking(jobs)
    cancel_sync = blocking(cancel)
    retry_sync = blocking(retry)

    async def _change(self, how: Literal["cancel", "retry"], workflow_id: int) -> int:
        change = workflows.change(how, _id(workflow_id), self._enqueuer.notify)
        if not (changed := await self._database.run(change)):
            await self.get(workflow_id)
        return changed


def _id(value: object) -> int:
    return checks.integer("a workflow's id", value, -(2**63), 2**63 - 1)
