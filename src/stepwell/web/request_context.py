"""One request: who sent it, and where the dashboard is mounted for it."""

from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from starlette.requests import Request

from stepwell.queue.db.statement import Statement
from stepwell.web import assets
from stepwell.web.security.access import Viewer, bearer_of
from stepwell.web.site import Site

T = TypeVar("T")


@dataclass
class RequestContext:
    site: Site
    request: Request
    viewer: Viewer | None = None
    """None until the request has been authorized."""
    body: bytes = field(default=b"", repr=False)

    @staticmethod
    def of(request: Request) -> "RequestContext":
        ctx: RequestContext = request.scope["stepwell"]
        return ctx

    def __post_init__(self) -> None:
        self.app = self.site.app
        self.database = self.site.database
        root: str = self.request.scope.get("root_path", "")
        self.prefix = quote(root.rstrip("/"))
        self.path: str = self.request.scope["path"].removeprefix(root.rstrip("/"))
        """The request's path, without the prefix at which the dashboard is mounted."""

    @property
    def may_change(self) -> bool:
        return self.viewer is not None and not self.viewer.read_only

    @property
    def has_session(self) -> bool:
        """Whether it is a session that has admitted the request."""
        return self.site.sessions is not None and bearer_of(self.request) is None

    async def is_signed_out(self) -> bool:
        """Whether the session that admitted the request has ended or expired since."""
        sessions = self.site.sessions if self.has_session else None
        return sessions is not None and not await sessions.admit(self.request)

    def link(self, /, *parts: object, **query: Any) -> str:
        """Builds a root-relative URL, which works behind a proxy. Empty parameters are left out."""
        path = "/".join(quote(str(part), safe="") for part in parts)
        given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
        return f"{self.prefix}/{path}{'?' if given else ''}{given}"

    def asset(self, name: str) -> str:
        return f"{self.prefix}{assets.PATH}/{name}"

    def trace_link(self, trace_id: str) -> str | None:
        pattern = self.site.settings.trace_url
        return pattern and pattern.replace("{trace_id}", quote(trace_id, safe=""))

    async def run(self, statement: Statement[T]) -> T:
        return await self.database.run(statement)
