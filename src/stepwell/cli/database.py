"""The options that name a database, and how they combine with an app's own settings."""

import os
from dataclasses import dataclass
from typing import Annotated

import typer

from stepwell.cli.loading import load
from stepwell.errors import ConfigError
from stepwell.queue.db.statement import Schema
from stepwell.runtime.app import App, core_of
from stepwell.runtime.connections.address import URL_VARIABLES
from stepwell.runtime.embedded import EmbeddedServer

UrlOption = Annotated[
    str | None,
    typer.Option(
        "--database-url",
        metavar="URL",
        help="By default the app's own, STEPWELL_DATABASE_URL, DATABASE_URL, or else the "
        "embedded database of this folder.",
    ),
]
SchemaOption = Annotated[
    str | None,
    typer.Option("--schema", metavar="NAME", help='By default the app\'s own, or "stepwell".'),
]


@dataclass(frozen=True)
class DatabaseFlags:
    url: str | None
    schema: str | None

    def app(self, target: str | None) -> App:
        """Loads the app that `target` names, or else an empty App, and applies the flags."""
        self.announce()
        return self.apply(App() if target is None else load(target, App))

    def announce(self) -> None:
        """Exports the URL. Call this before importing a user's module, which may use its app."""
        if self.url is not None:
            # An unset shell variable must not quietly select some other database.
            if not self.url.strip():
                raise ConfigError("--database-url is empty: give a URL, or leave the option out")
            os.environ[URL_VARIABLES[0]] = self.url

    def apply(self, app: App) -> App:
        database = core_of(app).database
        address = database.address
        before = address.configured(), database.schema.name
        if self.url is not None:
            address.given = self.url
        if self.schema is not None:
            database.schema = Schema(self.schema)
        if database.in_use and before != (address.configured(), database.schema.name):
            raise ConfigError(
                "the module uses its database while it is imported, too early for "
                '--database-url and --schema: move that under if __name__ == "__main__"'
            )
        if not (address.configured() or address.may_embed):
            address.may_embed = EmbeddedServer.exists()
        return app


def require_database(app: App) -> None:
    address = core_of(app).database.address
    if not (address.configured() or address.may_embed):
        raise ConfigError(
            "no database URL: pass --database-url, or set STEPWELL_DATABASE_URL or DATABASE_URL; "
            "for development, App(embedded=True) starts a server"
        )
