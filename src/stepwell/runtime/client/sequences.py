"""`app.sequences`: finding and resuming the sequences that a failure has halted."""

from stepwell.queue import checks
from stepwell.queue.flows import sequences
from stepwell.queue.flows.sequences import HaltedSequence
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.connections.database import Database


class Sequences:
    """`app.sequences`: lists and resumes the sequences that a failed job has halted."""

    def __init__(self, database: Database, notify: bool) -> None:
        self._database = database
        self._notify = notify

    async def halted(self, *, limit: int = 100) -> list[HaltedSequence]:
        """List the halted sequences, starting with the one whose halting job is oldest."""
        return await self._database.run(sequences.halted(checks.page_size(limit)))

    async def resume(self, key: str) -> bool:
        """Continue a sequence without the job that halted it. Returns False if not halted."""
        key = checks.name("sequence", key)
        return await self._database.run(sequences.resume(key, self._notify))

    halted_sync = blocking(halted)
    resume_sync = blocking(resume)
