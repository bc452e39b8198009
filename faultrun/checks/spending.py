"""What must hold of the ledger and of the tenants' caps, by the provider's log."""

from collections import Counter
from collections.abc import Iterator

from faultrun.evidence import Evidence
from faultrun.rig.provider import Exchange
from faultrun.workload.tenants import TENANTS


def caps_hold(seen: Evidence) -> Iterator[str]:
    met = seen.journal.caps_met
    for cap in met.caps:
        calls = (each for each in seen.exchanges[: met.exchanges] if each.is_billed)
        billed = sum(
            each.reply.usage.total_tokens for each in calls if _tenant(each) == cap.partition
        )
        if not billed <= cap.spent <= cap.limit:
            yield f"{cap.partition} was billed {billed} and charged {cap.spent} of {cap.limit}"
    for cap in seen.journal.last_caps:
        entries = (each for each in seen.entries if each.partition == cap.partition)
        if (entered := sum(each.input + each.output for each in entries)) != cap.spent:
            yield f"the cap of {cap.partition} counts {cap.spent} tokens, and the ledger {entered}"
    if not met.waiting:
        yield "no run waited for its cap"
    for tenant, wanted in (("fail", {"completed", "failed"}), ("wait", {"completed"})):
        runs = [runs[0] for name, runs in seen.runs.items() if name.startswith(f"{tenant}:")]
        states = {run.state for run in runs}
        # In a small run, lost calls may take the whole cap.
        if states | {"completed"} != wanted:
            yield f"the runs of {tenant} ended as {sorted(states)}"


def calls_entered(seen: Evidence) -> Iterator[str]:
    """A call with no reservation may die with its node, but not once its reply is stored."""
    exact = Counter((each.input, each.output) for each in seen.entries if not each.is_bound)
    for tokens in exact - Counter(each.tokens for each in seen.exchanges):
        yield f"an entry of {tokens} tokens is of no call, or repeats one"
    stored = {
        message.text
        for runs in seen.runs.values()
        for run in runs
        for message in run.messages
        if not message.partial
    }
    unreserved = (each for each in seen.exchanges if not _tenant(each))
    kept = Counter(each.tokens for each in unreserved if each.reply.text in stored)
    for tokens in kept - exact:
        yield f"a stored reply of {tokens} tokens has no entry"

    unused = [entry for entry in seen.entries if entry.partition]
    unused.sort(key=lambda entry: entry.is_bound)
    for call in seen.exchanges:
        if not (call.is_billed and _tenant(call)):
            continue
        used = call.tokens
        for entry in (each for each in unused if each.owner == call.conversation):
            covers = entry.is_bound and entry.input >= used[0] and entry.output >= used[1]
            if covers or (entry.input, entry.output) == used:
                unused.remove(entry)
                break
        else:
            yield f"no entry covers request {call.number}, of {call.conversation}"


def _tenant(call: Exchange) -> str | None:
    return next((tenant for tenant in TENANTS if call.conversation.startswith(f"{tenant}:")), None)
