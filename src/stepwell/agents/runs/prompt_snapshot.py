"""The instructions and tool schemas that a run begins with, and keeps across deploys."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import NamedTuple

from stepwell.agents import ids
from stepwell.agents.models import Request, ToolSpec
from stepwell.queue import json_text


class Setup(NamedTuple):
    request: Request
    tool_queues: Mapping[str, str]
    answer_step: tuple[str, str] | None
    """Its worker and its queue."""
    body: str
    hash: str


def describe_tools(tools: list[tuple[ToolSpec, str]], answer_step: tuple[str, str] | None) -> str:
    """The part that is the same for every conversation. Each tool comes with its queue."""
    described = {
        "specs": [asdict(spec) for spec, _ in tools],
        "queues": {spec.name: queue for spec, queue in tools},
        "answer_step": answer_step,
    }
    return json_text.encode(described, "the tools' schemas")


def setup_of(instructions: str | None, described_tools: str) -> Setup:
    text = json_text.encode(instructions, "the agent's instructions")
    return read_setup(f'{{"instructions":{text},"tools":{described_tools}}}')


@lru_cache(maxsize=256)
def read_setup(body: str) -> Setup:
    stored = json.loads(body)
    tools = stored["tools"]
    request = Request(stored["instructions"], [ToolSpec(**spec) for spec in tools["specs"]])
    answer_step = tools["answer_step"] and tuple(tools["answer_step"])
    return Setup(request, tools["queues"], answer_step, body, ids.digest(body))
