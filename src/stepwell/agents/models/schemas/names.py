"""Offers a tool's parameters under names that a provider accepts, and restores them in replies."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stepwell.agents.models.descriptions.texts import described
from stepwell.agents.models.message import Message, ToolCall
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.schemas.fit import fitted
from stepwell.agents.models.schemas.rules import Rules
from stepwell.agents.models.wire import Json

_ACCEPTED = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def with_accepted_names(schema: Json) -> Json:
    if not (aliases := _aliases(schema)):
        return schema
    properties = dict(schema["properties"])
    for name in aliases:
        note = f"This stands for {json.dumps(name, ensure_ascii=False)}."
        properties[name] = described(properties[name], note)
    written = schema | {"properties": _renamed(properties, aliases)}
    if "required" in schema:
        written["required"] = [aliases.get(name, name) for name in schema["required"]]
    return written


def as_offered(messages: Sequence[Message], request: Request, rules: Rules) -> Sequence[Message]:
    """Returns the transcript with its calls' arguments named as the model knows them."""
    if not rules.limits_names:
        return messages
    return [
        replace(message, tool_calls=(*_calls(message.tool_calls, request, rules, back=False),))
        if any(_refused(call.arguments) for call in message.tool_calls)
        else message
        for message in messages
    ]


def as_declared(reply: Reply, request: Request, rules: Rules) -> Reply:
    """Returns the reply with its calls' arguments named as their tools declare them."""
    if not (rules.limits_names and reply.tool_calls):
        return reply
    return replace(reply, tool_calls=_calls(reply.tool_calls, request, rules, back=True))


def _calls(calls: Sequence[ToolCall], request: Request, rules: Rules, back: bool) -> list[ToolCall]:
    schemas = {tool.name: tool.parameters for tool in request.tools}
    written = []
    for call in calls:
        aliases = _aliases(fitted(json.dumps(schemas.get(call.name, {})), rules))
        names = {alias: name for name, alias in aliases.items()} if back else aliases
        if names.keys() & call.arguments.keys():
            call = replace(call, arguments=_renamed(call.arguments, names), raw_arguments=None)
        written.append(call)
    return written


def _aliases(schema: Json) -> dict[str, str]:
    aliases: dict[str, str] = {}
    taken = set(schema["properties"])
    for name in _refused(schema["properties"]):
        alias = stem = "_".join(_ACCEPTED.findall(name))[:56] or "parameter"
        number = len(aliases)
        while alias in taken:
            number += 1
            alias = f"{stem}_{number}"
        aliases[name] = alias
        taken.add(alias)
    return aliases


def _refused(names: Mapping[str, object]) -> list[str]:
    return [name for name in names if not _ACCEPTED.fullmatch(name)]


def _renamed(values: Mapping[str, object], names: Mapping[str, str]) -> Json:
    return {names.get(name, name): value for name, value in values.items()}
