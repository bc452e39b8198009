"""`app.encryption`: reading encrypted jobs, and retiring keys."""

import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from stepwell.errors import InvalidInput
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.encryption import envelope, rotation
from stepwell.queue.encryption.keyring import Keyring, MissingKey
from stepwell.queue.encryption.rotation import EncryptedRow, Rewrite, RowId, Table
from stepwell.queue.jobs.job_error import JobError
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.connections.database import Database

_BYTES_AT_A_TIME = 4 * 2**20


@dataclass(frozen=True)
class KeyUse:
    """How many jobs, signals and schedules have a value under one key.

    Attributes:
        position: The key's place among this process's keys, from 1; None if it is not among them.
        live: Jobs that have yet to end, and cannot run without the key.
        ended: Jobs in history, and results that are kept for `then=` jobs. The key is needed to
            read or retry the jobs, and for other jobs to read their results.
        signals: Signals that are still kept.
        schedules: Schedules that were set at run time. Their future jobs need the key.
    """

    id: str
    position: int | None
    live: int
    ended: int
    signals: int
    schedules: int = 0


class Encryption:
    """`app.encryption`: decrypts jobs for reading, and helps to retire old keys."""

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring

    def decrypt(self, job: JobInfo) -> JobInfo:
        """Return a copy of the job with its arguments, result and errors decrypted.

        Raises `MissingKey` if this process lacks a key that the job needs.
        """
        if not isinstance(job, JobInfo):
            raise InvalidInput(f"decrypt takes what app.jobs.get returns, not {type(job).__name__}")
        keyring = self._keyring
        lost = job.result_error and JobError(**keyring.reveal_error(asdict(job.result_error)))
        return replace(
            job,
            args=json.loads(keyring.decrypt_arguments(json.dumps(job.args))),
            result=None if lost else keyring.reveal(job.result),
            result_error=lost,
            errors=[JobError(**keyring.reveal_error(asdict(error))) for error in job.errors],
        )

    async def usage(self) -> list[KeyUse]:
        """Count the uses of each key: first this process's keys, then any other key in use.

        This call reads every job, signal and schedule.
        """
        positions = {key_id: position for position, key_id in enumerate(self._keyring.ids(), 1)}
        counts: Counter[tuple[str, Table]] = Counter()
        async for page in self._pages():
            counts.update((key_id, row.table) for row in page for key_id in row.key_ids)
        others = sorted({key_id for key_id, _ in counts} - positions.keys())
        return [
            KeyUse(
                key,
                positions.get(key),
                live=counts[key, "live_jobs"],
                ended=counts[key, "finished_jobs"] + counts[key, "join_results"],
                signals=counts[key, "signals"],
                schedules=counts[key, "cron_entries"],
            )
            for key in (*positions, *others)
        ]

    async def reencrypt(self) -> int:
        """Re-encrypt stored values with the first key, and return how many rows changed.

        Nodes may keep running. A row that changes during the call is skipped, and so is a value
        that this process's keys cannot decrypt. `usage` shows what is left.
        """
        current = self._keyring.current()
        older, total = set(self._keyring.ids()) - {current}, 0
        async for page in self._pages():
            stale = [row for row in page if older.intersection(row.key_ids)]
            for table, ids in _in_portions(stale):
                rows = await self._database.run(rotation.read(table, ids))
                rewrites = [
                    Rewrite(row_id, before, after)
                    for row_id, before in rows.items()
                    if (after := self._resealed(before)) != before
                ]
                total += await self._database.run(rotation.replace(table, rewrites))
        return total

    usage_sync = blocking(usage)
    reencrypt_sync = blocking(reencrypt)

    async def _pages(self) -> AsyncIterator[list[EncryptedRow]]:
        for tables, after in rotation.SCANS:
            while page := await self._database.run(rotation.page(tables, after)):
                yield page
                after = page[-1].id

    def _resealed(self, values: Sequence[str | None]) -> list[str | None]:
        def reseal(found: re.Match[str]) -> str:
            try:
                return self._keyring.seal(self._keyring.unseal(found[0]))
            except (MissingKey, InvalidInput):
                return found[0]

        return [text and envelope.SEALED.sub(reseal, text) for text in values]


def _in_portions(rows: Sequence[EncryptedRow]) -> Iterator[tuple[Table, list[RowId]]]:
    for table in {row.table for row in rows}:
        portion, size = [], 0
        for row in rows:
            if row.table == table:
                portion.append(row.id)
                size += row.size
            if size >= _BYTES_AT_A_TIME:
                yield table, portion
                portion, size = [], 0
        if portion:
            yield table, portion
