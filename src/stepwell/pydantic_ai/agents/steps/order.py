"""In which order Pydantic AI runs the calls of a response, and what it makes of their results.

A job sees only its own call, so the rules that span calls are here, with Pydantic AI's own words
for a call that they pass over. The tests compare both with plain runs.
"""

from collections.abc import Collection, Mapping, Sequence

from pydantic_ai import EndStrategy
from pydantic_ai.messages import ModelRequestPart, UserPromptPart

from stepwell.agents import Message, batches_of
from stepwell.pydantic_ai.agents.storage import forms
from stepwell.pydantic_ai.agents.storage.results import Failure, effects_of, parts_of

_TOOL_SKIPPED = "Tool not executed - a final result was already processed."
_OUTPUT_SKIPPED = "Output tool not used - a final result was already processed."
_DEFERRED_SKIPPED = (
    "Tool call deferred - the run ended on a final result before its result was collected."
)
_OUTPUT_SET_ASIDE = (
    "Output not used as the final result - addressing tool retries from this round first."
)
_OUTPUT_NOT_FIRST = (
    "Output tool processed, but its value will not be the final result of the agent run."
)
OUTPUT_INVALID = "Output tool not used - output failed validation."
OUTPUT_FAILED = "Output tool not used - output function execution failed."

_DEFERRED_KINDS = ("unapproved", "external")


class Calls:
    """The calls of one response, each known by its index and by the kind of its tool."""

    def __init__(self, kinds: Sequence[str], strategy: EndStrategy) -> None:
        self.kinds = kinds
        self.strategy = strategy
        self.outputs = [at for at, kind in enumerate(kinds) if kind == "output"]
        self.deferred = [at for at, kind in enumerate(kinds) if kind in _DEFERRED_KINDS]
        self.functions = [at for at, kind in enumerate(kinds) if kind in ("function", "unknown")]

    @classmethod
    def of(cls, reply: Message, strategy: EndStrategy) -> "Calls":
        stored = forms.data_of(reply).get("kinds", {})
        return cls(
            [stored.get(str(at), "function") for at in range(len(reply.tool_calls))], strategy
        )

    def stored(self) -> dict[str, str]:
        return {str(at): kind for at, kind in enumerate(self.kinds) if kind != "function"}

    def groups(self) -> list[list[int]]:
        """The calls that need no approval beforehand, in the groups that are taken up together."""
        in_order = sorted(self.outputs + self.functions)
        if self.strategy == "graceful":
            groups = batches_of(in_order, self.outputs)
        elif self.strategy == "early":
            groups = [*([at] for at in self.outputs), self.functions]
        else:
            groups = [in_order]
        return [group for group in groups if group]

    def batches(
        self, alone: Collection[int], most: int | None, *, is_near_limit: bool
    ) -> list[list[int]]:
        """A call that turns out to need approval is put off until the others are done.

        No batch has more than `most` calls. Near the limit on tool calls, approved calls go one by
        one, so that each counts the others.
        """

        def split(calls: list[int], most: int | None) -> list[list[int]]:
            size = most or len(self.kinds)
            whole = batches_of(calls, alone)
            return [each[at : at + size] for each in whole for at in range(0, len(each), size)]

        first = [batch for group in self.groups() for batch in split(group, most)]
        if len(first) == 1 and not (self.deferred or (self.outputs and self.functions)):
            return first
        return first + split(self.functions + self.deferred, 1 if is_near_limit else most)


class Results:
    """Those results of a response's calls that are known."""

    def __init__(self, calls: Calls, results: Mapping[int, Message]) -> None:
        self._calls = calls
        self._messages = results
        self.effects = {at: effects_of(results[at]) for at in sorted(results)}
        in_order = [at for group in calls.groups() for at in group] + calls.deferred
        self._with_output = [at for at in in_order if at in results and self.effects[at].output]
        self._is_set_aside = any(
            calls.kinds[at] == "function" and self._is_retried(at) for at in results
        )

    @property
    def final(self) -> int | None:
        """The call whose output ends the run."""
        if ending := [at for at in self._with_output if self.effects[at].ends]:
            return ending[0]
        return self._with_output[0] if self._with_output and not self._is_set_aside else None

    def failure(self, *, is_whole: bool) -> Failure | None:
        """Until the results are whole, a later call's output may make up for a failed one."""
        for effects in self.effects.values():
            if (failure := effects.failure) is None:
                continue
            if not failure.unless_output or (is_whole and not self._with_output):
                return failure
        return None

    def skip(self, at: int, *, was_put_off: bool) -> str | None:
        """What the model is told in place of running this call, if it is not to run."""
        calls = self._calls
        if self.failure(is_whole=was_put_off or at in calls.deferred) is not None:
            return "Tool not executed - another call failed."
        if self.final is not None and (at in calls.deferred or self.effects[self.final].ends):
            return _TOOL_SKIPPED
        if was_put_off:
            return None if self.final is None else _DEFERRED_SKIPPED
        if self._with_output and calls.strategy != "exhaustive" and at in calls.outputs:
            return _OUTPUT_SKIPPED
        is_early = calls.strategy == "early" and set(self._with_output) & set(calls.outputs)
        return _TOOL_SKIPPED if is_early else None

    def parts(self) -> list[ModelRequestPart]:
        """Each group gives its returns, and then the content that goes to the user's side."""
        calls = self._calls
        waited = [at for at in calls.functions + calls.deferred if self.effects[at].deferred]
        groups = [[at for at in group if at not in waited] for group in calls.groups()]
        groups += [[at for at in calls.deferred if at not in waited], waited]
        parts: list[ModelRequestPart] = []
        for group in groups:
            own = [part for at in group for part in self._parts_of(at)]
            parts += sorted(own, key=lambda part: isinstance(part, UserPromptPart))
        return parts

    def _parts_of(self, at: int) -> list[ModelRequestPart]:
        returned, *more = parts_of(self._messages[at])
        if at in self._with_output[:1] and self.final is None:
            returned = forms.with_content(returned, _OUTPUT_SET_ASIDE)
        elif at in self._with_output[1:] and at in self._calls.outputs:
            returned = forms.with_content(returned, _OUTPUT_NOT_FIRST)
        return [returned, *more]

    def _is_retried(self, at: int) -> bool:
        effects = self.effects[at]
        return self._messages[at].tool_name in effects.failed and not effects.deferred
