"""What a client and a node send for a workflow."""

from stepwell.queue.flows import workflows
from stepwell.queue.flows.graph import graph_of
from tests.support.hand import completed


def start(hand, workflow):
    graph = graph_of(workflow)
    return hand.run(workflows.insert(graph, [job.spec for job in graph.jobs], False))


def grown(claim, more):
    graph = graph_of(more)
    return completed(claim, grow=graph.wire([job.spec for job in graph.jobs]))
