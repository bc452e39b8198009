"""What must hold of the writes through ORMs."""

from collections.abc import Iterator
from itertools import product

from faultrun.evidence import Evidence
from faultrun.workload.effects import LEVELS, ORM_WRITERS


def all_wrote(seen: Evidence) -> Iterator[str]:
    """The checks of exactly once cover these writes. This shows that they had some to cover."""
    workers = {job.id: job.worker for job in seen.jobs}
    written = {
        (workers.get(effect.job_id), effect.writer, effect.level)
        for effects in seen.effects.values()
        for effect in effects
        if effect.writer
    }
    for writer, level in product(ORM_WRITERS, LEVELS):
        if (writer, writer, level) not in written:
            yield f"no job wrote through {writer} at {level}"
    for writer in ORM_WRITERS:
        if not any((f"clerk.tool.{writer}", writer, level) in written for level in LEVELS):
            yield f"no tool wrote through {writer}"
