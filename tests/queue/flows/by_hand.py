"""What a client and a node send for a workflow or a join."""

import json

from stepwell.queue.admin import job_admin
from stepwell.queue.flows import upstream, workflows
from stepwell.queue.flows.graph import graph_of
from tests.support.hand import completed, work


def start(hand, workflow):
    graph = graph_of(workflow)
    return hand.run(workflows.insert(graph, [job.spec for job in graph.jobs], False))


def grown(claim, more):
    graph = graph_of(more)
    return completed(claim, grow=graph.wire([job.spec for job in graph.jobs]))


def fork(hand, *children):
    """Ends a job with `Next(*children, then=...)`, and returns the id of its `then=` job."""
    hand.enqueue(work(priority=0))
    (parent,) = hand.claim(1) or hand.claim(1)
    hand.finish(completed(parent, next=[job.spec for job in children], then=work().spec))
    return hand.conn.execute("select max(id) from live_jobs where join_size >= 0").fetchone()[0]


def returned(claim, value):
    return completed(claim, result=json.dumps(value))


def change(hand, how, *job_ids):
    return hand.run(job_admin.change(how, list(job_ids), False))


async def upstream_of(hand, job_id, read=upstream.in_join):
    async def run(statement):
        return hand.run(statement)

    return await read(run, job_id, None)


def summary(jobs):
    """Each job's result, or why it has none."""

    def of(job):
        if job.state != "completed":
            return job.state
        return job.result_error.message if job.result_error else job.result

    return [of(job) for job in jobs]
