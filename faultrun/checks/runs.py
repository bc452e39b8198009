"""What must hold of the agent's runs, by their transcripts and the provider's log."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from faultrun.evidence import Evidence, RunRow
from faultrun.workload.agent import FAILING_TOOLS, GATED_TOOLS, WRITING_TOOLS
from faultrun.workload.conversations import Conversation
from faultrun.workload.prompts import DELEGATE, Prompt, key_of
from stepwell.agents import Message, ToolCall

# By intrusion. Most can come too late, and a cancel's reply can be lost.
_ENDINGS = {
    None: {"completed"},
    "cancel": {"completed", "cancelled"},
    "interrupt": {"completed", "cancelled"},
    "steer": {"completed", "continued"},
    "objection": {"continued"},
}


def endings(seen: Evidence) -> Iterator[str]:
    for batch in seen.journal.committed:
        for conversation in batch.conversations:
            runs = seen.runs.get(conversation.id, [])
            asked = [each.text for run in runs for each in run.messages if each.role == "user"]
            if asked != [prompt.text for prompt in conversation.prompts]:
                yield f"conversation {conversation.id} has the user messages {asked}"
                continue
            states = _allowed_states(seen, conversation, runs)
            for run, prompt, allowed in zip(runs, conversation.prompts, states, strict=True):
                replies = [each.text for each in run.messages if each.role == "assistant"]
                if run.state not in allowed:
                    yield f"run {run.id} is {run.state}: {run.detail}"
                elif run.state == "completed" and (
                    len(replies) != len(prompt.turns) + 1 or run.output != replies[-1]
                ):
                    yield f"run {run.id} answered {run.output!r} after the replies {replies}"


def usage(seen: Evidence) -> Iterator[str]:
    """A run's output tokens are those of its replies, kept or not, and of its descendants'."""
    tokens = {each.reply.text: each.reply.usage.output_tokens for each in seen.exchanges}
    by_id = {run.id: run for runs in seen.runs.values() for run in runs}
    spending: Counter[str] = Counter()
    for run in by_id.values():
        whole = (each for each in run.messages if each.role == "assistant" and not each.partial)
        spent, payer = sum(tokens.get(reply.text, 0) for reply in whole), run.id
        spent += sum(output for _, output in run.unkept)
        while payer:
            spending[payer] += spent
            payer = by_id[payer].parent
    for run in by_id.values():
        if run.usage[1] != spending[run.id]:
            yield f"run {run.id} counts {run.usage[1]} output tokens, not {spending[run.id]}"
    yield from _unkept_were_billed(seen)


def _unkept_were_billed(seen: Evidence) -> Iterator[str]:
    """An attempt that is stopped while its reply is charged leaves the usage without the reply."""
    stored = {each.text for runs in seen.runs.values() for each in transcript_of(runs)}
    billed = Counter(
        (each.conversation, each.tokens)
        for each in seen.exchanges
        if each.is_billed and each.reply.text not in stored
    )
    counted = Counter(
        (name, tokens) for name, runs in seen.runs.items() for run in runs for tokens in run.unkept
    )
    for name, tokens in counted - billed:
        yield f"conversation {name} counts {tokens} tokens that no lost reply was billed"


def end_steps(seen: Evidence) -> Iterator[str]:
    for run in (run for runs in seen.runs.values() for run in runs):
        told = [effect.note for effect in seen.effects.get(f"{run.id} ended", [])]
        # A node that has lost its claim may count its reply after the end step has read the run.
        counts = {run.usage[1]}
        for _, output in run.unkept:
            counts |= {count - output for count in counts}
        if told not in ([[run.state, run.output, count]] for count in counts):
            yield f"run {run.id} is {run.state}, and its end steps wrote {told}"


def _allowed_states(
    seen: Evidence, conversation: Conversation, runs: Sequence[RunRow]
) -> Iterator[set[str]]:
    """Once an approval is superseded, runs give way to the last message, and a cancel follows."""
    intruded_on = _ENDINGS[conversation.intrusion]
    if runs[0].id in seen.journal.cancelled:
        intruded_on = {"cancelled"}
    giving_way = False
    for run in runs:
        keys = [key_of(call) for call, _ in results_of(run)]
        giving_way |= any(seen.approvals.get(key) == ["superseded"] for key in keys)
        yield intruded_on | ({"continued"} if giving_way and run is not runs[-1] else set())
        if run.state != "continued" or conversation.intrusion != "cancel":
            intruded_on = _ENDINGS[None]


def nothing_replayed(seen: Evidence) -> Iterator[str]:
    """The provider was only ever shown committed messages, and each stored reply is its own."""
    shown = {name: list(filter(_is_shown, runs)) for name, runs in seen.runs.items()}
    transcripts = {name: _outline(transcript_of(runs)) for name, runs in shown.items()}
    answers = defaultdict(list)
    for exchange in sorted(seen.exchanges, key=lambda each: each.number):
        name, asked = exchange.conversation, _outline(exchange.asked)
        if transcripts.get(name, [])[: len(asked)] != asked:
            yield f"request {exchange.number} is not how conversation {name} begins"
        answers[name, len(asked)] += _outline([exchange.reply.message])

    returned = {claim.job_id for claim in seen.returned_claims}
    turns = (job for job in seen.jobs if job.worker.endswith(("clerk.start", ".turn")))
    disturbed = {job.args["run"] for job in turns if job.id in returned}
    for name, runs in shown.items():
        placed = [(run, message) for run in runs for message in run.messages]
        for at, (run, message) in enumerate(placed):
            if message.role != "assistant":
                continue
            if message.partial:  # What a cancelled run had streamed.
                begun = any(text.startswith(message.text) for _, text, _ in answers[name, at])
                is_last = run.state == "cancelled" and message is run.messages[-1]
                if not (begun and is_last) or message.tool_calls:
                    yield f"message {at} of {name} is no start of a reply that a cancel cut off"
            elif transcripts[name][at] not in answers[name, at]:
                yield f"message {at} of {name} is no whole reply to what precedes it"
            # Only a node that has lost its claim, and does not know yet, may ask after that.
            elif transcripts[name][at] != answers[name, at][-1] and run.id not in disturbed:
                yield f"message {at} of {name} was asked for again after the reply that was kept"


def _is_shown(run: RunRow) -> bool:
    """The planner's message counts as refused if its run ends before the steps have passed it."""
    return not (run.refused and len(run.messages) == 1 and Prompt.read(run.messages[0].text).rounds)


def valid_transcripts(seen: Evidence) -> Iterator[str]:
    for refusal in seen.refusals:
        yield f"the provider refused a request: {refusal}"
    for runs in seen.runs.values():
        for run in runs:
            wanted = []
            for message in run.messages:
                if message.role != "tool":
                    wanted += [message.role, *["tool"] * len(message.tool_calls)]
            if (roles := [message.role for message in run.messages]) != wanted:
                yield f"run {run.id} has the messages {roles}, not {wanted}"
                continue
            for call, result in results_of(run):
                if call.name == DELEGATE:  # Which is held against its child.
                    continue
                if result.is_error:
                    sound = call.name in FAILING_TOOLS + GATED_TOOLS or run.state == "cancelled"
                else:
                    sound = call.name not in FAILING_TOOLS and result.text == key_of(call)
                if not sound:
                    yield f"{call.name} {key_of(call)} has the result {result.text!r}"


def tool_effects(seen: Evidence) -> Iterator[str]:
    wanted = {
        call.arguments["key"]
        for runs in seen.runs.values()
        for run in runs
        for call, result in results_of(run)
        if call.name in WRITING_TOOLS and not result.is_error
    }
    written = {key for key, effects in seen.effects.items() if effects[0].note is None}
    for key in wanted | (written - seen.jobs_by_key.keys()):
        if (writes := len(seen.effects.get(key, []))) != (key in wanted):
            yield f"call {key} has {writes} writes, and {'a' if key in wanted else 'no'} success"


def transcript_of(runs: Sequence[RunRow]) -> list[Message]:
    return [message for run in runs for message in run.messages]


def results_of(run: RunRow) -> Iterator[tuple[ToolCall, Message]]:
    for at, message in enumerate(run.messages):
        yield from zip(message.tool_calls, run.messages[at + 1 :], strict=False)


def _outline(messages: Sequence[Message]) -> list[Any]:
    """What every wire format carries."""
    return [
        (each.role, each.text, [(call.name, call.arguments) for call in each.tool_calls])
        for each in messages
    ]
