"""The OpenAPI document, derived from the endpoints' own types."""

import inspect
from collections.abc import Sequence
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from types import NoneType
from typing import Any

from pydantic import ConfigDict, create_model
from typing_extensions import TypeAliasType

from stepwell.agents import Event
from stepwell.web import api, values
from stepwell.web.api.event_stream import EventStream
from stepwell.web.endpoint import Endpoint, Endpoints
from stepwell.web.failures import Failure
from stepwell.web.params import Params
from stepwell.web.request_context import RequestContext

Json = dict[str, Any]

_AnyEvent: Any = TypeAliasType("Event", Event)

_REFERENCE = "#/components/schemas/{model}"

_EVENTS = (
    "Server-sent events, each with this as its data, its cursor as its id and its type as its "
    "name. After one named `end`, whose data is empty, close the stream. If it closes without "
    "that, reconnect with Last-Event-ID."
)


endpoints = Endpoints()


@endpoints("GET", "/api/openapi.json")
async def describe(ctx: RequestContext, params: Params) -> Json:
    return {**_document(), "servers": [{"url": ctx.prefix or "/"}]}


@cache
def _document() -> Json:
    answers, schemas = _answers(api.ALL)
    paths: dict[str, Json] = {}
    for endpoint in api.ALL:
        name = endpoint.function.__name__
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = {
            "operationId": name,
            "summary": inspect.getdoc(endpoint.function),
            "tags": [endpoint.function.__module__.rpartition(".")[2]],
            **_request(endpoint, schemas),
            "responses": {
                str(endpoint.status): _response(endpoint, answers[name]),
                "default": {"description": "Refused", "content": _as_json(answers["failure"])},
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "stepwell", "version": version("stepwell")},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _answers(calls: Sequence[Endpoint]) -> tuple[Json, Json]:
    """Returns each endpoint's response schema, and the named schemas that they share."""
    fields: Json = {
        each.function.__name__: (_AnyEvent if each.gives is EventStream else each.gives, ...)
        for each in calls
    }
    config = ConfigDict(use_attribute_docstrings=True)
    every = create_model("Answers", __config__=config, failure=(Failure, ...), **fields)
    schema = every.model_json_schema(ref_template=_REFERENCE)
    for internal in values.INTERNAL:
        del schema["$defs"]["Message"]["properties"][internal]
    del schema["$defs"]["Native"]
    return schema["properties"], schema["$defs"]


def _request(endpoint: Endpoint, schemas: Json) -> Json:
    """Describes the parameters, and adds the named schemas that they use to `schemas`."""
    schema = endpoint.takes.model_json_schema(ref_template=_REFERENCE)
    schemas.update(schema.pop("$defs", {}))
    fields, required = schema["properties"], schema.get("required", [])
    parameters = [
        _parameter(name, "path", fields.pop(name), required=True) for name in endpoint.in_path
    ]
    if endpoint.method == "GET":
        parameters += [
            _parameter(name, "query", field, name in required) for name, field in fields.items()
        ]
    if endpoint.gives is EventStream:
        parameters.append(_parameter("Last-Event-ID", "header", {"type": "string"}))
    if endpoint.method == "GET" or not fields:
        return {"parameters": parameters}
    schema["required"] = [name for name in required if name in fields]
    body = {"required": bool(schema["required"]), "content": _as_json(schema)}
    return {"parameters": parameters, "requestBody": body}


def _parameter(name: str, place: str, schema: Json, required: bool = False) -> Json:
    is_object = any(each.get("type") == "object" for each in schema.get("anyOf", ()))
    described = {"content": _as_json(schema)} if is_object else {"schema": schema}
    return {"name": name, "in": place, "required": required, **described}


def _response(endpoint: Endpoint, schema: Json) -> Json:
    if endpoint.gives is EventStream:
        content = {EventStream.media_type: {"schema": schema}}
        return {"description": _EVENTS, "content": content}
    said = {"description": HTTPStatus(endpoint.status).phrase}
    return said if endpoint.gives is NoneType else {**said, "content": _as_json(schema)}


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
