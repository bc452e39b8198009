"""What the scripted server needs of a format, and the parts that the formats share."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from stepwell.agents.models import Message, ModelError, Reply, Request, ToolCall
from stepwell.agents.models.wire import Json
from stepwell.errors import InvalidInput

THOUGHT = "Let me think \N{EM DASH} one step at a time.\n"


class ServerSentEvent(NamedTuple):
    name: str | None
    data: Json | str

    def encode(self) -> bytes:
        data = self.data if isinstance(self.data, str) else json.dumps(self.data)
        return (f"event: {self.name}\n" * bool(self.name) + f"data: {data}\n\n").encode()


class FormatHandler(ABC):
    """Handles one request: reads it, then answers with a JSON document or with events."""

    def __init__(self, body: Json) -> None:
        self.body = body

    @abstractmethod
    def read(self) -> tuple[list[Message], Request]:
        """Parses the request. Raises InvalidInput if a real provider would refuse it."""

    @abstractmethod
    def document(self, reply: Reply) -> Json: ...

    @abstractmethod
    def opening(self, so_far: Reply) -> Iterator[ServerSentEvent]: ...

    @abstractmethod
    def text(self, piece: str) -> Iterator[ServerSentEvent]: ...

    @abstractmethod
    def closing(self, reply: Reply) -> Iterator[ServerSentEvent]:
        """Yields the events that follow the text."""

    def failure(self, error: ModelError) -> Json:
        return {"error": {"message": str(error), "code": error.code}}

    def failure_event(self, error: ModelError) -> ServerSentEvent:
        said = self.failure(error)
        return ServerSentEvent(
            "error", said | {"error": said["error"] | {"status_code": status_of(error)}}
        )


def status_of(error: ModelError) -> int:
    return error.status or (429 if error.rate_limited else 503 if error.retryable else 400)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidInput(problem)


def signature(*signed: object) -> str:
    """Signs the values without a secret, so a transcript stays valid across server restarts."""
    return hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).hexdigest()


def arguments_of(call: ToolCall) -> str:
    return json.dumps(call.arguments) if call.raw_arguments is None else call.raw_arguments
