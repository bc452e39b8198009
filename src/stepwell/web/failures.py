"""Turns any error in a request into a status and one sentence, as JSON or as a page."""

import logging
from dataclasses import dataclass
from http import HTTPStatus

from psycopg.errors import InsufficientPrivilege
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from stepwell.agents import ConversationBusy
from stepwell.errors import InvalidInput, NotFound, StepwellError
from stepwell.queue.db.connection import is_transient
from stepwell.web import values
from stepwell.web.request_context import RequestContext
from stepwell.web.security.token import Token
from stepwell.web.views.rendering import render

logger = logging.getLogger("stepwell")


@dataclass(frozen=True)
class Failure:
    error: str


class NotAsShown(HTTPException):
    """The target of a change is no longer as the caller saw it."""

    def __init__(self, news: str) -> None:
        super().__init__(409, f"nothing was done: {news}")


def explain(request: Request, error: Exception) -> Response:
    ctx = RequestContext.of(request)
    status, message = _judge(error)
    if ctx.path.startswith("/api/") or request.method != "GET":
        response = values.respond(Failure(message), status)
    elif status == 401 and isinstance(ctx.site.settings.auth, Token):
        response = render(ctx, "sign_in", status)
    else:
        response = render(ctx, "failure", status, title=HTTPStatus(status).phrase, why=message)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _judge(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, str(error.detail)
        case InvalidInput():
            return 400, str(error)
        case NotFound():
            return 404, str(error)
        case ConversationBusy():
            return 409, str(error)
        case InsufficientPrivilege():
            return 503, f"the dashboard's database role lacks a right: {error.diag.message_primary}"
        case StepwellError():  # The database or its schema has a problem.
            return 503, str(error)
    logger.error("the dashboard could not answer a request", exc_info=error)
    status = 503 if is_transient(error) else 500
    return status, "the request failed: the server's log says why"
