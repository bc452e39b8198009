"""The dashboard and the HTTP API, as one ASGI app. It needs the `web` extra."""

from stepwell.errors import ConfigError

try:
    import jinja2  # noqa: F401
    import starlette  # noqa: F401
    import uvicorn  # noqa: F401
except ModuleNotFoundError as error:
    raise ConfigError(
        f'the dashboard needs {error.name}: run pip install "stepwell[web]"'
    ) from None

from stepwell.web.application import dashboard
from stepwell.web.security.access import Auth, Viewer
from stepwell.web.security.token import Token

__all__ = ["Auth", "Token", "Viewer", "dashboard"]
