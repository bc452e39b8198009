"""The instructions and tool schemas that a run begins with, and keeps across deploys.

The database stores each prompt snapshot once, in the table `setups`, for as long as it has a
conversation that used it.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import NamedTuple

from stepwell.agents import ids
from stepwell.agents.models import Request, ToolSpec
from stepwell.queue import json_text


class PromptSnapshot(NamedTuple):
    request: Request
    tool_queues: Mapping[str, str]
    answer_step: tuple[str, str] | None
    """The worker and the queue of the step that checks answers."""
    body: str
    """All of the above, as the JSON that is stored."""
    hash: str


def take_snapshot(
    instructions: str | None,
    tools: Sequence[tuple[ToolSpec, str]] = (),
    answer_step: tuple[str, str] | None = None,
) -> PromptSnapshot:
    """Make a prompt snapshot. `tools` pairs each tool with the queue that its calls run in."""
    described = {
        "specs": [asdict(spec) for spec, _ in tools],
        "queues": {spec.name: queue for spec, queue in tools},
        "answer_step": answer_step,
    }
    whole = {"instructions": instructions, "tools": described}
    return read_snapshot(
        json_text.encode(whole, "the agent's instructions with its tools' schemas")
    )


@lru_cache(maxsize=256)
def read_snapshot(body: str) -> PromptSnapshot:
    stored = json.loads(body)
    tools = stored["tools"]
    request = Request(stored["instructions"], [ToolSpec(**spec) for spec in tools["specs"]])
    answer_step = tools["answer_step"] and tuple(tools["answer_step"])
    return PromptSnapshot(request, tools["queues"], answer_step, body, ids.digest(body))
