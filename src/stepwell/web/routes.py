"""Every path that is served."""

from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from stepwell.web import api, assets, pages
from stepwell.web.api import openapi, session


def routes() -> list[BaseRoute]:
    endpoints = (*pages.ALL, *api.ALL, *openapi.endpoints, *session.endpoints)
    return [
        *(endpoint.route() for endpoint in endpoints),
        Mount(assets.PATH, StaticFiles(directory=assets.FOLDER)),
    ]
