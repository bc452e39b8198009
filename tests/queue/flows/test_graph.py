"""What is refused before anything is sent."""

import pytest

from stepwell import App, Batch, Grow, InvalidInput, Workflow
from stepwell.queue.flows import graph

WORKER = App().worker(name="work")(lambda job: None)


def work(**options):
    return WORKER.new().options(**options)


def workflow(**needs):
    flow = Workflow("w")
    for name, after in needs.items():
        flow.add(name, work(), after=after)
    return flow


def in_sequence_and_waiting():
    flow = workflow(a=[])
    flow.add("b", work(sequence="k"), after="a")
    return flow


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: workflow(z=[], a=["z", "c"], b="a", c="b"), "a cycle: a -> b -> c -> a$"),
        (lambda: workflow(a="a"), "a cycle: a -> a$"),
        (lambda: workflow(a="typo"), '"a" is to run after "typo", but no job'),
        (lambda: workflow(a=[]).add("a", work()), 'a job named "a" already'),
        (lambda: workflow(a=[7]), "each of after"),
        (lambda: workflow().add("a", work(), if_failed="skip"), "if_failed"),
        (lambda: workflow().add("a", print), "worker.new"),
        (lambda: Batch(work()), "a list of jobs"),
        (lambda: Batch([work(unique=True)]), "cannot be unique"),
        (in_sequence_and_waiting, "cannot be in a sequence"),
        (lambda: Grow([work()]), "a Workflow or a Batch"),
        (lambda: Batch([work()] * (graph.MAX_JOBS + 1)), "100,000 jobs at most"),
    ],
)
def test_a_bad_workflow_is_refused_with_its_cause(build, message):
    with pytest.raises(InvalidInput, match=message):
        App().workflows.enqueue_sync(build())


@pytest.mark.parametrize("limit", ["MAX_DEPENDENCIES", "MAX_ARGUMENT_BYTES"])
def test_a_workflow_past_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(graph, limit, 2)
    with pytest.raises(InvalidInput, match="past the limit of 2"):
        App().workflows.enqueue_sync(workflow(a=[], b="a", c=["a", "b"]))


def test_a_long_chain_needs_no_recursion():
    flow = workflow(**{str(n): str(n + 1) for n in range(5000)}, **{"5000": []})
    assert len(graph.graph_of(flow).jobs) == 5001
