"""Reading a transcript that no cache holds, a page at a time."""

import json
from contextlib import nullcontext

from stepwell.agents.runs import store
from stepwell.agents.runs.transcript import Transcript
from stepwell.runtime.connections.database import Database
from stepwell.runtime.connections.encoding_pace import time_to_encode


async def read_into(
    transcript: Transcript, database: Database, run_id: str, number: int, length: int
) -> bool:
    """Returns False if the conversation is deleted meanwhile, or has a gap before `length`."""
    while (start := len(transcript.messages)) < length:
        bodies, withheld = await database.run(store.load_page(run_id, number, start, length))
        async with time_to_encode(bodies) or nullcontext():
            messages = store.by_position(json.loads(bodies))
        if not messages:
            return False
        transcript.withheld.update(withheld)
        transcript.add(messages)
    return True
