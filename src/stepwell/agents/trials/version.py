"""The version of a candidate, by which a trial's jobs reach only the nodes that have that code.

A candidate is often an edited copy of an agent that is deployed under the same name. A deployed
node would answer with the old instructions, and the report would find no difference.
"""

import inspect
import linecache
import secrets
import traceback
import typing
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from stepwell.agents import ids
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.models import identities

_NOT_THE_USERS = (str(Path(__file__).parents[2]), typing.__file__)
_THIS_PROCESS = secrets.token_hex(8)
"""It stands for what cannot be told, so that the version is like no other process's."""
_MOST_PARTS = 10_000


def calling_source() -> str:
    """The text of the file of the user's code that is running now."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return _source_of(next((file for file in files if not file.startswith(_NOT_THE_USERS)), ""))


def version_of(agent: AgentDefinition, source: str) -> str:
    """`source` is of the file that made the agent, which has the settings that no field shows."""
    config, tools, toolsets = agent.config, agent.offers.tools.values(), agent.offers.toolsets
    exposures = [each.exposure for each in tools] + [each.exposure for each in toolsets.values()]
    conditions = [each.when.function for each in exposures if each.when]
    chosen = [config.instructions, config.fixed_model or config.model, conditions]
    try:
        parts = list(islice(_parts(chosen, {}), _MOST_PARTS))
    except Exception:  # No value of the user's may keep a node from starting.
        parts = None
    specs, schema = [tool.describe() for tool in tools], config.output and config.output.schema
    known = parts if parts and len(parts) < _MOST_PARTS else _THIS_PROCESS
    return ids.digest(ascii([source, specs, list(toolsets), schema, known]))[:12]


def _source_of(file: str) -> str:
    return "".join(linecache.getlines(file)) or _THIS_PROCESS


def _parts(value: Any, seen: dict[int, object]) -> Iterator[object]:
    """What can be told of a value in the same way in every process.

    It goes by `type`, since `isinstance` would make a lazy object, such as Django's, load itself.
    """
    kind = type(value)
    if issubclass(kind, str | int | float):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value
        if hasattr(kind, "complete"):
            yield kind.__qualname__, identities(value)
        for each in _held_by(value):
            yield from _parts(each, seen)


def _held_by(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind in (dict, list, tuple):
        return list(value.values() if kind is dict else value)
    if kind is partial:
        return value.func, value.args, value.keywords
    if kind is MethodType:
        return _read_by(value.__func__, value.__self__)
    if kind is FunctionType:
        return _read_by(value)
    call = inspect.getattr_static(kind, "__call__", None)
    return _read_by(call, value) if type(call) is FunctionType else ()


def _read_by(function: FunctionType, owner: object = None) -> Iterator[object]:
    """A function's file, and the variables that it names, such as a prompt that was loaded."""
    file, names = function.__code__.co_filename, list(_names_in(function.__code__))
    variables = [owner, *(cell.cell_contents for cell in function.__closure__ or ())]
    if "site-packages" not in file:
        variables += [function.__globals__[name] for name in names if name in function.__globals__]
        yield _source_of(file)
    for variable in variables:
        yield variable
        yield from (inspect.getattr_static(variable, name, None) for name in names)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
