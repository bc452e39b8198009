"""A page or an API call: a function of the request's context and its checked parameters.

The function takes the parameters as `params`, or, for a page with a filter, as a `form`.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints
from urllib.parse import unquote

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stepwell.errors import InvalidInput
from stepwell.queue import exact_json
from stepwell.web import values
from stepwell.web.failures import explain
from stepwell.web.filter_form import FilterForm
from stepwell.web.params import Params
from stepwell.web.request_context import RequestContext

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

_NEVER_EMPTY = ("partition", "owner", "conversation")


@dataclass
class Endpoint:
    method: str
    path: str
    function: Callable[..., Awaitable[Any]]
    status: int

    def __post_init__(self) -> None:
        hints = get_type_hints(self.function)
        self.has_form = "form" in hints
        self.takes: type[Params] = get_args(hints["form"])[0] if self.has_form else hints["params"]
        self.gives: Any = hints["return"]
        if self.gives is NoneType:
            self.status = 204
        self.in_path: list[str] = re.findall(r"{(\w+)}", self.path)

    def route(self) -> Route:
        return Route(self.path, self._answer, methods=[self.method])

    async def _answer(self, request: Request) -> Response:
        ctx = RequestContext.of(request)
        try:
            answer = await self.function(ctx, self._read(ctx))
            if answer is None:
                return Response(status_code=204)
            return answer if isinstance(answer, Response) else values.respond(answer, self.status)
        except Exception as error:
            return explain(request, error)

    def _read(self, ctx: RequestContext) -> Params | FilterForm[Params]:
        request = ctx.request
        if self.has_form:
            return FilterForm(self.takes, request.query_params.multi_items())
        given = self._query(request) if self.method == "GET" else _body(ctx)
        for name in self.in_path:
            _give_once(given, name, unquote(request.path_params[name]))
        try:
            return self.takes.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise InvalidInput(f"{where:.100}: {problem['msg']}") from None

    def _query(self, request: Request) -> dict[str, Any]:
        """Reads the query parameters, and drops empty values, which forms send for blank fields.

        The API refuses an empty tenant, owner or conversation, which would select everyone's data.
        """
        given: dict[str, Any] = {}
        for name, value in request.query_params.multi_items():
            if not value and self.path.startswith("/api/") and name in _NEVER_EMPTY:
                raise InvalidInput(f"{name}: it is empty, so give a value or leave it out")
            field = self.takes.model_fields.get(name)
            if value and field and get_origin(field.annotation) is list:
                given.setdefault(name, []).append(value)
            elif value:
                _give_once(given, name, value)
        return given


class Endpoints(list[Endpoint]):
    def __call__(self, method: str, path: str, status: int = 200) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.append(Endpoint(method, path, function, status))
            return function

        return add


def _give_once(given: dict[str, Any], name: str, value: str) -> None:
    if name in given:
        raise InvalidInput(f"{name:.100}: it was given twice")
    given[name] = value


def _body(ctx: RequestContext) -> dict[str, Any]:
    # Ignoring a filter in the query would apply a change to more jobs than was meant.
    if misplaced := list(ctx.request.query_params):
        raise InvalidInput(f"{misplaced[0]:.100}: send it in the JSON body, not in the query")
    try:
        value = exact_json.loads(ctx.body.decode("utf-8-sig") or "{}")
    except InvalidInput:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidInput("the body must be a JSON object")
    return value
