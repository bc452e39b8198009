"""What must hold of the level of jobs' own transactions."""

from collections.abc import Iterator

from faultrun.evidence import Evidence
from faultrun.workload import prompts
from faultrun.workload.effects import DEFAULT_LEVEL, level_for

FEATURES = {"join", "workflow", "sequence", "signal", "parallel tool", "checkpoint", "progress"}


def levels(seen: Evidence) -> Iterator[str]:
    """The other checks show that each feature works. This shows at which level they saw it."""
    strict = set()
    for key, effects in seen.effects.items():
        for effect in effects:
            if effect.level not in (None, level_for(key)):
                yield f"{key} was written at {effect.level}, not at {level_for(key)}"
            if effect.level == DEFAULT_LEVEL:
                strict.add(key)
    met = {name for key in strict for job in seen.jobs_by_key.get(key, []) for name in job.features}
    if strict.intersection(_parallel_calls(seen)):
        met.add("parallel tool")
    for feature in sorted(FEATURES - met):
        yield f"no job with a {feature} committed at {DEFAULT_LEVEL}"


def _parallel_calls(seen: Evidence) -> Iterator[str]:
    for runs in seen.runs.values():
        for message in (message for run in runs for message in run.messages):
            if len(message.tool_calls) > 1:
                yield from map(prompts.key_of, message.tool_calls)
