"""The whole rig, set up and taken down."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from faultrun.rig.fleet import CHECKOUT, Host, database_proxy, url_through
from faultrun.rig.postgres import Postgres
from faultrun.rig.provider import Provider
from faultrun.rig.proxy import Proxy
from faultrun.sizes import NODES
from faultrun.workload.agent import PROVIDER_VARIABLE
from faultrun.workload.effects import DEFAULT_LEVEL
from stepwell import App

WITNESSES = Path(__file__).with_name("witnesses.sql")


@dataclass(frozen=True)
class Rig:
    postgres: Postgres
    provider: Provider
    hosts: list[Host]
    client_proxy: Proxy


@asynccontextmanager
async def set_up(logs: Path) -> AsyncIterator[Rig]:
    """Everything but the standby and the nodes is running, and the schema is in place."""
    _forget_outside_addresses()
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):  # Or each node compiles every module.
        os.environ["PYTHONPYCACHEPREFIX"] = str(CHECKOUT / ".pytest_cache" / "bytecode")
    async with AsyncExitStack() as stack:
        postgres = Postgres(logs / "postgres.log")
        stack.push_async_callback(postgres.close)
        await asyncio.to_thread(postgres.primary.start)
        await asyncio.to_thread(App(postgres.primary.url).migrate_sync)
        strict = f"alter database postgres set default_transaction_isolation = '{DEFAULT_LEVEL}'"
        postgres.primary.execute(WITNESSES.read_text(), strict)

        provider = Provider()
        await provider.start()
        stack.callback(provider.close)
        os.environ[PROVIDER_VARIABLE] = f"http://127.0.0.1:{provider.proxy.port}"

        client_proxy = database_proxy(postgres)
        await client_proxy.start()
        stack.callback(client_proxy.close)
        os.environ["STEPWELL_DATABASE_URL"] = url_through(client_proxy)

        hosts = [Host(postgres, logs / f"node{number}.log") for number in range(NODES)]
        for host in hosts:
            await host.proxy.start()
            stack.push_async_callback(host.close)
        yield Rig(postgres, provider, hosts, client_proxy)


def _forget_outside_addresses() -> None:
    """Neither this process nor a node may reach the user's own database, collector or proxy."""
    for name in list(os.environ):
        if name.startswith(("PG", "OTEL_")) or name.upper().endswith(("_URL", "_PROXY")):
            del os.environ[name]
