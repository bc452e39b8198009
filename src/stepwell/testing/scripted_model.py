"""A model whose replies come from a function, in this process."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from stepwell.agents.models import Identity, Message, Reply, Request, Usage, stream_text
from stepwell.agents.models.tracing import TracedModel
from stepwell.errors import ConfigError, InvalidInput

Part = Reply | str
Answer = Part | Awaitable[Part] | Iterator[Part] | AsyncIterator[Part]
Script = Callable[[list[Message]], Answer] | Callable[[list[Message], Request], Answer]
"""A function of the transcript, and optionally the Request, that produces a model's replies."""

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ENTRY = 10
_PIECE_LENGTH = 8
_MOST_PIECES = 200


class ScriptedModel(TracedModel):
    """A model whose replies come from a script. It is traced like a real model.

    The script is sync or async. It takes the transcript, and the Request if it has a second
    parameter; it returns a Reply or a str, or raises ModelError. A sync script runs on the
    event loop, so it must not block. A reply without usage gets a rough estimate, made from
    the number of messages and the lengths of the last one and of the reply.

    A script that is a generator streams each str that it yields, and may end by yielding a
    Reply with calls or usage. With `stream=True`, any other script's text is streamed too.
    """

    def __init__(
        self,
        script: Script,
        *,
        name: str = "scripted",
        stream: bool = False,
        max_tokens: int | None = None,
    ) -> None:
        self.name = name
        self.stream = stream
        self.identity = Identity("scripted", name, max_tokens)
        self._script = taking_request(script)

    def __repr__(self) -> str:
        return f"ScriptedModel(name={self.name!r})"

    async def _answer(self, messages: Sequence[Message], request: Request) -> Reply:
        answer = self._script(list(messages), request)
        if not isinstance(answer, Part) and inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, AsyncIterator):
            parts = [_streamed(part) async for part in answer]
        elif isinstance(answer, Iterator):
            parts = list(map(_streamed, answer))
        else:
            parts = [answer]
            for piece in pieces(text_of(answer)) if self.stream else ():
                stream_text(piece)
        reply = as_reply(parts, messages, self.identity)
        is_silent = not (reply.tool_calls or reply.text.strip())
        if is_silent and not any(isinstance(part, Reply) and part.finish for part in parts):
            return replace(reply, finish=None)  # With a reason, it would pass for a lost answer.
        return reply


def taking_request(script: Callable[..., Answer]) -> Callable[[list[Message], Request], Answer]:
    """Adapts a script to take the transcript and the Request, even if it wants only the former."""
    if not callable(script):
        raise ConfigError(f"a script is a function of the transcript, not {type(script).__name__}")
    positional = [
        parameter
        for parameter in inspect.signature(script).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    # In `lambda messages, n=n: ...` the second parameter binds a value, and is not the Request.
    if len(positional) > 1 and positional[1].default in (inspect.Parameter.empty, None):
        return script
    return partial(_without_request, script)  # Unlike a lambda, this can be pickled.


def _without_request(script: Callable[..., Answer], messages: list[Message], _: Request) -> Answer:
    return script(messages)


def as_reply(
    parts: Sequence[Part], messages: Sequence[Message], identity: Identity | None = None
) -> Reply:
    """Joins a script's parts into a Reply, and fills in a missing usage or finish reason."""
    text = "".join(map(text_of, parts))
    replies = [part for part in parts if isinstance(part, Reply)]
    last = replies[-1] if replies else Reply()
    return Reply(
        text,
        last.tool_calls,
        last.usage if last.usage.reported else _estimate(messages, text, last),
        last.finish or ("tool_calls" if last.tool_calls else "stop"),
        id=last.id,
        model=last.model,
        native=last.native,
        answered_by=identity,
    )


def text_of(part: object) -> str:
    if not isinstance(part, Part):
        raise InvalidInput(f"a script must return a Reply or a str, not {type(part).__name__}")
    return part if isinstance(part, str) else part.text


def pieces(text: str) -> list[str]:
    length = max(_PIECE_LENGTH, len(text) // _MOST_PIECES)
    return [text[start : start + length] for start in range(0, len(text), length)]


def _streamed(part: Part) -> Part:
    stream_text(text_of(part))
    return part


def _estimate(messages: Sequence[Message], text: str, reply: Reply) -> Usage:
    asked = len(messages[-1].text) if messages else 0
    return Usage(
        _TOKENS_PER_ENTRY * len(messages) + asked // _CHARACTERS_PER_TOKEN,
        _TOKENS_PER_ENTRY * len(reply.tool_calls) + len(text) // _CHARACTERS_PER_TOKEN + 1,
    )
