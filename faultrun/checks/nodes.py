"""What must hold of claims and leases."""

from collections.abc import Iterator

from faultrun.evidence import Evidence
from faultrun.faults import Record

NODE_DIED = "its node stopped answering"


def fence(seen: Evidence) -> Iterator[str]:
    """History keeps the token of the claim that a job had when it ended."""
    jobs = {job.id: job for job in seen.jobs}
    for key, effects in seen.effects.items():
        for effect in effects:
            job = jobs.get(effect.job_id)
            # Recording a result that could not be stored clears the token.
            cleared = job and job.token is None and job.args.get("how") == "returns no JSON"
            if job is None or (job.token != effect.token and not cleared):
                yield f"{key} was written under a claim that had been lost"
    for claim in seen.returned_claims:
        if claim.reason is None and not claim.by_its_node:
            yield f"job {claim.job_id} was put back in line by a node that did not hold it"


def prompt_rescue(seen: Evidence) -> Iterator[str]:
    for fault, seconds in rescue_times(seen.faults):
        if seconds > seen.size.rescue_within:
            yield f"after a {fault}, the rescue took {seconds:.1f} s"


def rescue_times(faults: list[Record]) -> Iterator[tuple[Record, float]]:
    """Counted from the death, or from the end of a fault that hindered the rescuer meanwhile."""
    for fault in faults:
        if fault.rescued is not None:
            calm = max(other.calm_from for other in faults if other.began < fault.rescued)
            yield fault, fault.rescued - calm


def no_theft(seen: Evidence) -> Iterator[str]:
    for node in seen.registrations:
        if node.ended_by_another and node.lease_left is not None and node.lease_left > 0:
            yield f"node {node.id} was expired with {node.lease_left:.2f} s of its lease left"
    for claim in seen.returned_claims:
        if claim.reason == NODE_DIED and claim.node_registered:
            yield f"job {claim.job_id} was taken from node {claim.node}, which was registered"
