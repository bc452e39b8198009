"""`app.sequences`: finding and resuming the sequences that a failure has halted."""

from stepwell.queue import checks
from stepwell.queue.flows import sequences
from stepwell.queue.flows.sequences import HaltedSequence
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.connections.database import Database


class Sequences:
    def __init__(self, database: Database, notify: bool) -> None:
        self._database = database
        self._notify = notify

    async def halted(self, *, limit: int = 100) -> list[HaltedSequence]:
        """Oldest first."""
        return await self._database.run(sequences.halted(checks.page_size(limit)))

    async def resume(self, key: str) -> bool:
        """Go on without the job that halted the sequence; False if it is not halted."""
        key = checks.name("sequence", key)
        return await self._database.run(sequences.resume(key, self._notify))

    halted_sync = blocking(halted)
    resume_sync = blocking(resume)
