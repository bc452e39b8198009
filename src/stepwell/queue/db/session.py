"""One of stepwell's own connections, and the settings that it needs in its server session.

On a direct connection the settings are made once. A pooler gives the session to others, so behind
one they are made only inside a transaction.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import psycopg
from psycopg import sql
from psycopg.abc import PQGen
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.waiting import Ready, Wait

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import waiting
from stepwell.queue.db.connector import shake_hands

T = TypeVar("T")

SECONDS_UNTIL_SLOW = 0.2

_NODE_NAME = "stepwell node "

# - Read committed gives each statement of a finish its own snapshot.
# - psycopg reads only ISO times. A pooler tracks datestyle for each client, so that is safe to set.
# - Each statement has a deadline of ours, so a role's timeouts could only cut a long one short.
# - The connection check ends a statement whose client has gone. Not every system has it.
# - Behind a pooler, a node's name would pass to the next client that sets none, and the rescuer
#   would then end that client's session.
# A pooler is recognised by the made-up process id that it reports.
_SET_UP = """
select pooled, strict, timeouts, current_setting('transaction_read_only')::boolean,
    case when not starts_with(current_setting('datestyle'), 'ISO')
        then set_config('datestyle', 'ISO', false) end,
    case when strict and not pooled
        then set_config('default_transaction_isolation', 'read committed', false) end,
    array(select set_config(name, '0', false) from unnest(timeouts) name where not pooled),
    case when not pooled and version() like '%%linux%%'
        then set_config('client_connection_check_interval', '1s', false) end,
    case when pooled and %(is_node)s then set_config('application_name', 'stepwell', false) end
from (
    select pg_backend_pid() <> %(pid)s,
        current_setting('default_transaction_isolation') <> 'read committed',
        array(
            select name from unnest(array[
                'statement_timeout', 'lock_timeout', 'transaction_timeout',
                'idle_in_transaction_session_timeout', 'idle_session_timeout'
            ]) name
            where current_setting(name, true) <> '0'
        )
    offset 0
) found (pooled, strict, timeouts)
"""


class Session(psycopg.AsyncConnection[Any]):
    """A connection that belongs to no event loop. Under `block_on`, its methods block."""

    pooled = False
    """Whether a pooler stands between this connection and the server."""
    needs_begin = False
    """Whether only BEGIN can give a statement the isolation level that it needs."""
    timeouts: tuple[str, ...] = ()
    """The names of the role's timeouts that apply outside `begin`."""
    read_only = False
    while_slow: Callable[[], None] | None = None
    """A blocking call calls this while it gets no answer. If it raises, the statement is ended."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._process = os.getpid()
        self.began_at = time.monotonic()
        """When the server session began. Behind a pooler, the one that was last asked."""

    async def set_up(self) -> None:
        identity = {"pid": self.info.backend_pid, "is_node": self._node_name() is not None}
        cursor = await self.execute(_SET_UP, identity)
        self.pooled, strict, timeouts, self.read_only, *_ = (await cursor.fetchall())[0]
        if self.pooled:
            self.needs_begin, self.timeouts = strict, tuple(timeouts)

    async def begin(self) -> None:
        settings = dict.fromkeys(self.timeouts, "0")
        if self.pooled and (name := self._node_name()):
            settings["application_name"] = name
        commands = [
            sql.SQL("; set local {} = {}").format(sql.Identifier(name), value)
            for name, value in settings.items()
        ]
        await self.execute(
            sql.Composed([sql.SQL("begin isolation level read committed"), *commands])
        )

    async def execute_without_timeouts(self, command: str) -> None:
        """Execute a command outside a transaction behind a pooler. Then the caller must `discard`.

        The settings are made in a pipeline that never ends. A pooler lends the server session to
        nobody else in mid-pipeline, and drops it when we leave, so they reach no other client.
        """
        lifts = [f"set {name} = 0" for name in self.timeouts]
        self.pgconn.enter_pipeline_mode()
        await self.wait(self._piped(["begin", *lifts, "commit", command]))

    def _piped(self, commands: list[str]) -> PQGen[None]:
        # psycopg's own pipeline always ends with a sync, even after an error.
        link = self.pgconn
        for command in commands:
            link.send_query_params(command.encode(), None)
        link.send_flush_request()
        while link.flush():
            yield Wait.W
        for _ in range(2 * len(commands)):  # Each result is followed by None.
            while link.is_busy():
                yield Wait.R
                link.consume_input()
            if (result := link.get_result()) and result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)

    @property
    def inherited(self) -> bool:
        """Whether this is a parent process's connection, which must be neither used nor closed."""
        return self._process != os.getpid()

    @property
    def seconds_to_cancel(self) -> float:
        """How long a cancel request may take before the connection is broken off.

        A pooler forwards the request only while its client is still connected.
        """
        return 2 if self.pooled else 0.5

    def discard(self) -> None:
        """Close the connection without waiting for anything."""
        if not self.inherited:
            self.pgconn.finish()

    async def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        """psycopg does all of a connection's waiting in this method."""
        if (call := waiting.blocking_call()) is None:
            return await super().wait(gen, *args, **kwargs)
        try:
            wanted = next(gen)
            while True:
                ready = self._block(wanted, call.until)
                if self.inherited:  # A forked child inherits every greenlet, even in mid-call.
                    raise DatabaseUnavailable("the process forked during this call")
                wanted = gen.send(ready)
        except StopIteration as end:
            return cast("T", end.value)
        except BaseException:
            if self.pgconn.transaction_status == TransactionStatus.ACTIVE and not self.inherited:
                self._cancel_and_close()
            raise

    def _block(self, wanted: int, until: float) -> Ready:
        while self.while_slow and time.monotonic() + SECONDS_UNTIL_SLOW < until:
            if ready := waiting.poll(self.fileno(), wanted, SECONDS_UNTIL_SLOW):
                return ready
            self.while_slow()
        return waiting.block_until_ready(self.fileno(), wanted, until)

    def _cancel_and_close(self) -> None:
        until = time.monotonic() + self.seconds_to_cancel
        try:
            with suppress(psycopg.Error, TimeoutError):
                request = self.pgconn.cancel_conn()
                try:
                    request.start()
                    shake_hands(request, request.poll, until)
                finally:
                    request.finish()
                waiting.block_until_ready(self.fileno(), Wait.R, until)
        finally:
            self.discard()

    def _node_name(self) -> str | None:
        name = self.info.get_parameters().get("application_name", "")
        return name if name.startswith(_NODE_NAME) else None
