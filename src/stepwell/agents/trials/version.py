"""The version of a candidate, by which a trial's jobs reach only the nodes that would ask alike.

A candidate is often an edited copy of an agent that is deployed under the same name. A deployed
node would answer with the old instructions, and the report would find no difference. Data can be
compared across processes. What code will do cannot, since it may read any file or variable.
"""

import inspect
import linecache
import traceback
import typing
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from stepwell.agents import ids
from stepwell.agents.budgets.rate_limited import RateLimited
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.models import Fallback, identities
from stepwell.agents.models.http.model import HttpModel

_NOT_THE_USERS = (str(Path(__file__).parents[2]), typing.__file__)


class Version(NamedTuple):
    digest: str
    is_whole: bool
    """Whether any process that has this digest would send the same requests."""


class _Part(NamedTuple):
    text: str
    is_whole: bool = True


class Versions:
    """It is made with its agent, so that it can tell which file of the user's does that."""

    def __init__(self, agent: AgentDefinition) -> None:
        self._agent = agent
        self._file = _calling_file()

    def current(self, compare: object = None) -> Version:
        """The version with the tools that the agent has now, and with a function or a model."""
        config, offers = self._agent.config, self._agent.offers
        tools, toolsets = offers.tools.values(), offers.toolsets.values()
        specs, schema = [tool.describe() for tool in tools], config.output and config.output.schema
        conditions = [tool.exposure.when.function for tool in tools if tool.exposure.when]
        parts = [
            # An output type may have validators, which no schema shows.
            _Part(ascii([specs, schema, config.prices]), is_whole=config.output is None),
            *self._model,
            *map(self._part, [config.instructions, *conditions]),
            *(_Part(toolset.name, is_whole=False) for toolset in toolsets),
        ]
        if (loop := self._agent.loop) is not None:
            parts.append(self._part(loop.turn))
        if compare is not None:
            parts += [_Part(part.text, is_whole=False) for part in self._parts_of_model(compare)]
        return Version(ids.digest(ascii(parts))[:12], all(part.is_whole for part in parts))

    @cached_property
    def _model(self) -> list[_Part]:
        """It is read once, since a model changes its requests as it learns what a server takes."""
        config = self._agent.config
        return self._parts_of_model(config.fixed_model or config.model)

    def _parts_of_model(self, model: object) -> list[_Part]:
        if type(model).__module__.startswith("stepwell."):  # A subclass may do anything.
            if isinstance(model, HttpModel):
                return [_Part(model._fingerprint())]
            if isinstance(model, RateLimited):
                return self._parts_of_model(model.model)
            if isinstance(model, Fallback):
                return [part for each in model.models for part in self._parts_of_model(each)]
            if identities(model)[0].provider == "scripted":  # A test's nodes share its script.
                return [_Part(ascii([identities(model), _text_of(self._file)]))]
        named = [_Part(ascii(identities(model)))] if hasattr(model, "complete") else []
        return [*named, self._part(model)]

    def _part(self, value: object) -> _Part:
        """Code is told by its files, which keeps a trial from going on with an edited candidate."""
        if isinstance(value, str | None):
            return _Part(ascii(value))
        code = value if inspect.isroutine(value) else type(value)
        files = [self._file]
        with suppress(TypeError, OSError):  # It is built in, or was typed at a prompt.
            files.append(inspect.getfile(inspect.unwrap(code)))
        name = getattr(code, "__qualname__", "")
        line = getattr(getattr(code, "__code__", None), "co_firstlineno", None)
        return _Part(ascii([name, line, *map(_text_of, files)]), is_whole=False)


def _calling_file() -> str:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((file for file in files if not file.startswith(_NOT_THE_USERS)), "")


def _text_of(file: str) -> str:
    return "".join(linecache.getlines(file))
