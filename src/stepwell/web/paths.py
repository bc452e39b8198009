"""The path that the routes are matched against."""

import re
from urllib.parse import unquote

from starlette.types import Scope


def path_to_route(scope: Scope) -> str:
    path: str = scope["path"]
    if not path.startswith(scope.get("root_path", "")):
        # FastAPI(root_path=) adds a proxy's prefix to the root, but not to the path.
        path = scope.get("app_root_path", "") + path
    return _with_slashes_encoded(path, (scope.get("raw_path") or b"").decode("latin-1"))


def _with_slashes_encoded(path: str, raw: str) -> str:
    """Keeps `%2F` encoded, since a name may hold a slash.

    The server has already decoded the path, so `raw` is used. `Endpoint` decodes after routing.
    """
    if not (raw and path.endswith(unquote(raw))):
        return path.replace("%", "%25")
    return path.removesuffix(unquote(raw)) + unquote(re.sub("(?i)%(?=2f|25)", "%25", raw))
