"""The instructions and tool schemas that a run begins with, and keeps across deploys.

The database stores each prompt snapshot once, in the table `setups`, for as long as it has a
conversation that used it.
"""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from stepwell.agents import ids
from stepwell.agents.models import Request, ToolSpec
from stepwell.queue import json_text


class SnapshotTool(NamedTuple):
    spec: ToolSpec
    queue: str
    """The queue that its calls run in."""
    toolset: str | None = None
    """The toolset that listed it, unless its name says that by beginning with `TOOLSET__`."""
    sequential: bool = False


class PromptSnapshot(NamedTuple):
    request: Request
    tool_queues: Mapping[str, str]
    toolsets: Mapping[str, str]
    """By a tool's name, its `SnapshotTool.toolset` if it has one."""
    sequential: frozenset[str]
    answer_step: tuple[str, str] | None
    """The worker and the queue of the step that checks answers."""
    body: str
    """All of the above, as the JSON that is stored."""
    hash: str

    def toolset_of(self, tool_name: str) -> str | None:
        """The name of the only toolset that may answer for this tool."""
        prefix, found, _ = tool_name.partition("__")
        return self.toolsets.get(tool_name, prefix if found else None)


def take_snapshot(
    instructions: str | None,
    tools: Sequence[SnapshotTool] = (),
    answer_step: tuple[str, str] | None = None,
) -> PromptSnapshot:
    described: dict[str, object] = {
        "specs": [_stored(tool.spec) for tool in tools],
        "queues": {tool.spec.name: tool.queue for tool in tools},
        "answer_step": answer_step,
    }
    if toolsets := {tool.spec.name: tool.toolset for tool in tools if tool.toolset}:
        described["toolsets"] = toolsets
    if sequential := [tool.spec.name for tool in tools if tool.sequential]:
        described["sequential"] = sequential
    whole = {"instructions": instructions, "tools": described}
    return read_snapshot(
        json_text.encode(whole, "the agent's instructions with its tools' schemas")
    )


def with_specs(snapshot: PromptSnapshot, specs: Sequence[ToolSpec]) -> PromptSnapshot:
    """Add the tools that a custom loop offers. They have no queue, since it answers them."""
    whole, known = json.loads(snapshot.body), {spec.name for spec in snapshot.request.tools}
    whole["tools"]["specs"] += [_stored(spec) for spec in specs if spec.name not in known]
    return read_snapshot(json_text.encode(whole, "the schemas of the agent's tools"))


def snapshot_of(request: Request) -> PromptSnapshot:
    """A turn's request that differs from its run's snapshot, in the form of a snapshot."""
    whole: dict[str, object] = {
        "instructions": request.instructions,
        "tools": {"specs": list(map(_stored, request.tools)), "queues": {}, "answer_step": None},
        "request": {"output_schema": request.output_schema, "max_tokens": request.max_tokens},
    }
    return read_snapshot(json_text.encode(whole, "a turn's instructions with its tools' schemas"))


@lru_cache(maxsize=256)
def read_snapshot(body: str) -> PromptSnapshot:
    stored = json.loads(body)
    tools = stored["tools"]
    specs = [ToolSpec(**spec) for spec in tools["specs"]]
    request = Request(stored["instructions"], specs, **stored.get("request", {}))
    answer_step = tools["answer_step"] and tuple(tools["answer_step"])
    toolsets, sequential = tools.get("toolsets", {}), frozenset(tools.get("sequential", ()))
    return PromptSnapshot(
        request, tools["queues"], toolsets, sequential, answer_step, body, ids.digest(body)
    )


def _stored(spec: ToolSpec) -> dict[str, Any]:
    return {name: getattr(spec, name) for name in ToolSpec.__slots__}
