"""`app.signals`: sending the named events that jobs wait for."""

from datetime import timedelta
from typing import Any

from stepwell.queue.checks import Duration
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.flows import signals
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.database import Database

_KEEP = timedelta(days=7)


class Signals:
    """`app.signals`: sends the named events that jobs wait for with `job.signal`."""

    def __init__(self, database: Database, notify: bool, keyring: Keyring) -> None:
        self._database = database
        self._notify = notify
        self._keyring = keyring

    async def send(
        self,
        name: str,
        payload: Any = None,
        *,
        keep: Duration = _KEEP,
        encrypted: bool = False,
        conn: AsyncConn | None = None,
    ) -> bool:
        """Wake every job that waits for `name`. A job that asks within `keep` gets the signal too.

        The first send of a name wins: a later one changes nothing, and returns False. With
        `conn`, the signal is sent if and when that transaction commits. Only an encrypted job can
        read a payload that is `encrypted`.
        """
        send = signals.send(name, payload, keep, self._notify, self._keyring if encrypted else None)
        return await self._database.run(send, await self._database.joined(conn))

    def send_sync(
        self,
        name: str,
        payload: Any = None,
        *,
        keep: Duration = _KEEP,
        encrypted: bool = False,
        conn: SyncConn | None = None,
    ) -> bool:
        """The blocking form of `send`."""
        send = signals.send(name, payload, keep, self._notify, self._keyring if encrypted else None)
        return self._database.run_sync(send, self._database.joined_sync(conn))
