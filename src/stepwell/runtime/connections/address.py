"""Which database an app uses."""

import os

from stepwell.errors import ConfigError
from stepwell.runtime.connections.framework.source import DatabaseSource
from stepwell.runtime.embedded import EmbeddedServer

URL_VARIABLES = ("STEPWELL_DATABASE_URL", "DATABASE_URL")


class Address:
    """The address of an app's database.

    It is resolved at first use, so that an app can be defined before its environment is loaded.
    """

    def __init__(self, url: str | DatabaseSource | None, embedded: bool) -> None:
        if not isinstance(url, str | DatabaseSource | None):
            raise ConfigError(f"the database URL must be a string, not {type(url).__name__}")
        self.source = url if isinstance(url, DatabaseSource) else None
        self.given = None if isinstance(url, DatabaseSource) else url
        self.may_embed = embedded
        self.server: EmbeddedServer | None = None

    def configured(self) -> str | None:
        """The URL from the argument or the environment, if there is one."""
        if self.source is not None and not self.given:
            return self.source.url()
        return next(filter(None, (self.given, *map(os.environ.get, URL_VARIABLES))), None)

    def resolve(self) -> str:
        """Return the URL. Blocks while an embedded server starts."""
        if self.source is not None:
            return self.given or self.source.url()
        if self.server is None:
            if url := self.configured():
                self.given = url
                return url
            if not self.may_embed:
                raise ConfigError(
                    "no database URL: pass one to App, or set STEPWELL_DATABASE_URL or "
                    "DATABASE_URL; for development, App(embedded=True) starts a server"
                )
            self.server = EmbeddedServer()
        return self.server.start()
