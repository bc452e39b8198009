"""Reading one stored turn, with what its model was sent."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from stepwell.agents.models import Message, Request
from stepwell.agents.runs.pages import read_into
from stepwell.agents.runs.prompt_snapshot import read_snapshot
from stepwell.agents.runs.transcript import Transcript
from stepwell.agents.turn_inputs.listing import ABRIDGED, last_listed
from stepwell.agents.turn_inputs.record import Record, rebuilt, record_of
from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.connections.database import Database

_USUAL_CUT = 50_000


@dataclass(frozen=True, slots=True)
class TurnInfo:
    """One turn: what its model's `complete` was given, and the reply that was kept."""

    conversation_id: str
    run_id: str
    position: int
    """The reply's position in the conversation, or the one that it would have had."""
    messages: list[Message]
    request: Request
    reply: Message | None
    """None if the call has failed or is under way, or if its reply was not kept."""
    exact: bool
    """False if the turn has no whole record, so that its input was inferred from the transcript."""
    model: str | None
    seconds: float | None
    """How long the model took."""
    tokens: tuple[int, int] | None
    """The input and output tokens, if the model reported them."""
    dollars: Decimal | None


async def read_turn(
    database: Database, conversation_id: str, position: int, run_id: str | None = None
) -> TurnInfo | None:
    """Returns None if there is no such turn. Several runs may have tried one position."""
    found = await read_with_transcript(database, conversation_id, position, run_id)
    return found[0] if found else None


async def read_with_transcript(
    database: Database, conversation_id: str, position: int, run_id: str | None
) -> tuple[TurnInfo, Transcript] | None:
    """The turn, and the transcript as it was when the turn began."""
    found = await database.run(_find(conversation_id, position, run_id))
    if found is None:
        return None
    turn = json.loads(found)
    transcript, length = Transcript(), position + turn["is_answered"]
    if not await read_into(transcript, database, turn["run"], turn["number"], length):
        return None
    before = transcript.messages[:position]
    reply = transcript.messages[position] if turn["is_answered"] else None
    kept = (record_of(reply) if reply else None) or turn["record"]
    record = kept or _inferred(turn)
    body = await database.run(_request(conversation_id, record["setup"]))

    if listing := record.get("messages"):
        messages = last_listed(before, listing)
        is_whole = not any(ABRIDGED in (each.marks or ()) for each in messages)
    else:
        messages = list(rebuilt(record, before, transcript.withheld))
        is_whole = "messages" not in record
    marks = {**record, **((reply and reply.marks) or {})}
    info = TurnInfo(
        conversation_id,
        turn["run"],
        position,
        messages,
        Request() if body is None else read_snapshot(body).request,
        reply,
        bool(kept and body and is_whole),
        record.get("model"),
        record["ms"] / 1000 if "ms" in record else None,
        tuple(marks["tokens"]) if "tokens" in marks else None,
        Decimal(marks["dollars"]) if "dollars" in marks else None,
    )
    return info, transcript.before(position - record.get("appended", 0))


def _inferred(turn: Mapping[str, Any]) -> Record:
    """What the built-in loop sends with its default settings."""
    refused = [at for at in turn["refused"] or () if at < turn["own"] - 1]
    return {"setup": turn["setup"], "own": turn["own"], "refused": refused, "cut": _USUAL_CUT}


def _find(conversation_id: str, position: int, run_id: str | None) -> Statement[str | None]:
    return Statement(
        "select {schema}.find_turn(%(id)s, %(at)s, %(run)s)",
        {"id": conversation_id, "at": position, "run": run_id},
        scalar,
    )


def _request(conversation_id: str, hash_start: str | None) -> Statement[str | None]:
    return Statement(
        """
        select (select body::text from {schema}.setups where hash = used.hash)
        from {schema}.setup_uses used
        where conversation_id = %(id)s and starts_with(hash, %(start)s)
        limit 1
        """,
        {"id": conversation_id, "start": hash_start},
        lambda rows: rows[0][0] if rows else None,
    )
