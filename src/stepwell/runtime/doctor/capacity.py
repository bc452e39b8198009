"""Whether there are nodes for the jobs, and connections for the nodes."""

from collections import Counter

from stepwell.queue.storage.backlog import JobCount, LiveNode
from stepwell.queue.storage.server import ConnectionLimit
from stepwell.runtime.doctor.report import Check, Finding
from stepwell.runtime.wording import counted

_NEARLY_ALL = 0.9
_LIMITS = {
    "server": "max_connections",
    "database": "the database's connection limit",
    "role": "the role's connection limit",
}


def connections(
    connection_limits: list[ConnectionLimit],
    nodes: int,
    per_node: int,
    transactions: int,
    pooled: bool,
) -> Check:
    findings = []
    for each in connection_limits:
        advice = f"raise {_LIMITS[each.scope]}, or use fewer nodes, smaller pools or a pooler"
        allowed = f"the {each.limit:,} connections that the {each.scope} allows"
        if each.used >= _NEARLY_ALL * each.limit:
            findings.append(Finding(f"{each.used:,} of {allowed} are in use", advice))
        elif not pooled and nodes * per_node > each.limit:
            peak = f"{counted(nodes, 'node')} may open {nodes * per_node:,} under load"
            findings.append(Finding(f"{peak}, more than {allowed}", advice))
    tightest = min(connection_limits, key=lambda each: each.limit - each.used)
    summary = (
        f"{tightest.used:,} of {tightest.limit:,} in use; a node may open {per_node:,}, or "
        f"{per_node + transactions:,} if both async and plain workers open transactions"
    )
    return Check("connections", summary, findings)


def coverage(live_nodes: list[LiveNode], job_counts: list[JobCount]) -> Check:
    served = {queue for node in live_nodes for queue in node.queues}
    by_queue: Counter[str] = Counter()
    by_worker: Counter[tuple[str, str]] = Counter()
    for count in job_counts:
        if count.queue not in served:
            by_queue[count.queue] += count.jobs
        elif not count.is_served(live_nodes):
            by_worker[count.queue, count.worker] += count.jobs
    findings = [
        Finding(
            f'no node serves the queue "{queue}", which has {counted(jobs, "job")}',
            'start "stepwell worker" with an app that has this queue, or cancel the jobs',
        )
        for queue, jobs in by_queue.items()
    ] + [
        Finding(
            f'no node of the queue "{queue}" has the worker "{worker}", '
            f"which has {counted(jobs, 'job')}",
            "deploy the worker, give a renamed one this name as an alias, or cancel the jobs",
        )
        for (queue, worker), jobs in by_worker.items()
    ]
    live = counted(sum(count.jobs for count in job_counts), "live job")
    return Check("nodes", f"{counted(len(live_nodes), 'node')} for {live}", findings)
