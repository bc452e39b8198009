"""A primary and its synchronous standby."""

import asyncio
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psycopg

from stepwell.runtime.embedded import Cluster
from stepwell.runtime.embedded.account import SystemUser
from stepwell.runtime.embedded.cluster import PORT
from stepwell.runtime.embedded.lifetime.layout import Layout
from stepwell.runtime.embedded.lifetime.share import ServerShare
from stepwell.runtime.embedded.programs import find_programs

SETTINGS = {
    "fsync": "off",  # Only processes crash here, and the kernel keeps what they wrote.
    "shared_buffers": "128MB",
    "max_wal_size": "128MB",  # Keeps recovery short.
    "wal_keep_size": "512MB",
    "wal_retrieve_retry_interval": "100ms",
}
PAUSE = 0.05


class Server:
    """A cluster that is stopped and removed even if this process is killed."""

    def __init__(self, log: Path) -> None:
        directory = Path(tempfile.mkdtemp(prefix="stepwell-faultrun-")).resolve()
        directory.chmod(0o711)  # For root's server, which runs as another user.
        self._layout = Layout(directory)
        self._layout.temporary_marker.touch()
        self._cluster = Cluster(directory, SETTINGS)
        self._share = ServerShare(self._layout)
        self._kept_log = log
        self.log = self._layout.log
        self.url = self._cluster.url
        self.socket = f"{self._layout.socket_folder}/.s.PGSQL.{PORT}"

    def follow(self, primary: "Server") -> None:
        account = SystemUser.for_server()
        account.make_home(self._layout.home)
        program = find_programs(primary._layout.data, account) / "pg_basebackup"
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        command = [program, "-d", primary.url, "-D", self._layout.data.resolve(), *options]
        subprocess.run(command, check=True, timeout=120, **account.process_options())
        self.start()

    def start(self) -> None:
        with self._share.starting():
            self._cluster.start()

    def crash(self) -> None:
        self._cluster.stop("immediate")
        if self.log.exists():  # The next start empties it.
            with self.log.open("rb") as log, self._kept_log.open("ab") as kept:
                shutil.copyfileobj(log, kept)

    def remove(self) -> None:
        self.crash()
        self._share.give_up()
        self._layout.remove()

    def execute(self, *statements: str) -> None:
        with psycopg.connect(self.url, autocommit=True) as conn:
            for statement in statements:
                conn.execute(statement.encode())


class Postgres:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._servers = [Server(log)]
        self._conn: psycopg.AsyncConnection[Any] | None = None
        self._asking = asyncio.Lock()

    @property
    def primary(self) -> Server:
        return self._servers[0]

    async def add_standby(self) -> None:
        """Returns once the standby has every commit so far, and each later one waits for it."""
        self._servers.append(standby := Server(self._log))
        await asyncio.to_thread(standby.follow, self.primary)
        await self._wait_for_standbys("*")
        await self.until("select from pg_stat_replication where sync_state = 'sync'")
        (position,) = await self.until("select pg_current_wal_lsn()")
        await self.until("select from pg_stat_replication where flush_lsn >= %s", position)

    async def lose_primary(self) -> None:
        """From here on, `primary` is the standby, which refuses writes until it is promoted."""
        lost = self.primary
        await asyncio.to_thread(lost.remove)
        self._servers.remove(lost)

    async def promote(self) -> None:
        await self._wait_for_standbys("")
        await asyncio.to_thread(self.primary.execute, "select pg_promote(true, 120)")

    async def ask(self, query: str, *params: object) -> list[tuple[Any, ...]]:
        """Read from the primary, past every proxy, waiting out its outages."""
        async with self._asking:
            while True:
                try:
                    if self._conn is None or self._conn.closed:
                        self._conn = await psycopg.AsyncConnection.connect(
                            self.primary.url, autocommit=True, options="-c search_path=stepwell"
                        )
                    cursor = await self._conn.execute(query.encode(), params or None)
                    return await cursor.fetchall()
                except psycopg.OperationalError:
                    await asyncio.sleep(PAUSE)

    async def until(self, query: str, *params: object) -> Sequence[Any]:
        """The query's first row, once it has one."""
        while not (rows := await self.ask(query, *params)):
            await asyncio.sleep(PAUSE)
        return rows[0]

    async def close(self) -> None:
        # A start that is still under way in a thread would bring its folder back.
        await asyncio.get_running_loop().shutdown_default_executor()
        if self._conn is not None:
            await self._conn.close()
        for server in reversed(self._servers):
            server.remove()

    async def _wait_for_standbys(self, names: str) -> None:
        setting = f"alter system set synchronous_standby_names = '{names}'"
        await asyncio.to_thread(self.primary.execute, setting, "select pg_reload_conf()")
