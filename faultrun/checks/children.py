"""What must hold of the runs that tool calls began."""

from collections.abc import Iterator

from faultrun.checks.runs import results_of
from faultrun.evidence import Evidence, RunRow
from faultrun.workload.prompts import DELEGATE, key_of
from stepwell.agents import Message


def sub_agents(seen: Evidence) -> Iterator[str]:
    """A child's conversation goes by the key of the call that began it."""
    uncalled = {name for name, runs in seen.runs.items() if runs[0].parent and not runs[0].job_id}
    for parent in (run for runs in seen.runs.values() for run in runs):
        for call, result in results_of(parent):
            if call.name != DELEGATE:
                continue
            uncalled.discard(key := key_of(call))
            children = seen.runs.get(key, [])
            if [child.parent for child in children] not in ([], [parent.id]):
                yield f"call {key} has the children {[child.id for child in children]}"
            elif not children and parent.state != "cancelled":
                yield f"call {key} has no child, and the result {result.text!r}"
            elif not result.is_error and [child.output for child in children] != [result.text]:
                yield f"call {key} has the result {result.text!r}, which is not its child's"
            else:
                yield from (
                    f"the child of call {key} {fault}"
                    for child in children
                    if (fault := _fault_of(child, parent, result))
                )
    yield from (f"no call began the child {name}" for name in uncalled)


def _fault_of(child: RunRow, parent: RunRow, result: Message) -> str | None:
    """A child is cancelled with its parent, and when its parent is to give way to a message."""
    cut_short = child.state == "cancelled" and parent.state in ("cancelled", "continued")
    if child.state != "completed" and not cut_short:
        return f"is {child.state}: {child.detail}"
    if child.state == "completed" and result.is_error and parent.state != "cancelled":
        return f"completed, but its parent was told {result.text!r}"
    if child.finished_at and parent.finished_at and child.finished_at > parent.finished_at:
        return "outlived its parent"
    return None
