"""The settings that a worker process is given, and how it loads and runs the app."""

import asyncio
import multiprocessing
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from stepwell.cli.database import DatabaseFlags, require_database
from stepwell.cli.loading import load_workers
from stepwell.cli.logs import Format, Level, set_up_logs
from stepwell.cli.processes import predecessor
from stepwell.cli.processes.foreground import SignalledNode
from stepwell.runtime.app import App, core_of
from stepwell.runtime.node.quota import Quota
from stepwell.telemetry.export import exporting


@dataclass(frozen=True)
class Assignment:
    target: str
    queues: list[str] | None
    url: str | None = field(repr=False)
    listen_url: str | None = field(repr=False)
    schema: str | None
    log_level: Level | None
    log_format: Format
    quota: Quota | None = None
    predecessor: str | None = None
    """The name of the node that this process replaces, if that was killed for its silence."""
    import_path: list[str] = field(default_factory=lambda: list(sys.path))
    """Where the command finds modules. A script that calls the command has its folder there."""

    def load(self) -> App:
        sys.path[:0] = [folder for folder in self.import_path if folder not in sys.path]
        app = DatabaseFlags(self.url, self.schema).app(self.target)
        load_workers(app, self.target)
        require_database(app)
        if self.listen_url is not None:
            database = core_of(app).database
            database.settings = replace(database.settings, listen_url=self.listen_url)
        set_up_logs(self.log_level, self.log_format)
        return app

    def run(
        self, app: App, node: SignalledNode, on_start: Callable[[], None] = lambda: None
    ) -> None:
        with exporting():
            try:
                asyncio.run(self._serve(app, node, on_start))
            finally:
                # Python would wait at exit for the processes that interrupted jobs have left.
                for process in multiprocessing.active_children():
                    process.kill()

    async def _serve(self, app: App, node: SignalledNode, on_start: Callable[[], None]) -> None:
        if self.predecessor is not None:
            await predecessor.deregister(core_of(app).database, self.predecessor)
        await node.run(app, self.queues, on_start)
