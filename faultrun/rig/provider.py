"""A strict model provider that follows each user message's plan, and logs what it is asked."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from faultrun.rig.proxy import Proxy
from faultrun.workload.prompts import Prompt
from stepwell.agents import Message, ModelError, Reply, Request, ToolCall, Usage
from stepwell.testing import ScriptedServer

_TEMPLATE_TOKENS = 64


@dataclass
class Exchange:
    number: int
    asked: list[Message]
    reply: Reply
    is_billed: bool = True
    """False if the provider itself has failed in mid-reply."""

    @property
    def conversation(self) -> str:
        return Prompt.read(self.asked[0].text).conversation

    @property
    def tokens(self) -> tuple[int, int]:
        return self.reply.usage.input_tokens, self.reply.usage.output_tokens


class Provider:
    def __init__(self) -> None:
        self.log: list[Exchange] = []
        self.failure: Callable[[], ModelError | None] = lambda: None
        self.proxy = Proxy(self._connect)
        self._numbers = itertools.count()
        self._server = ScriptedServer(self._answer)

    @property
    def refusals(self) -> list[str]:
        return self._server.refusals

    async def start(self) -> None:
        self._server.__enter__()
        await self.proxy.start()

    def close(self) -> None:
        self.proxy.close()
        self._server.__exit__()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection("127.0.0.1", urlsplit(self._server.base_url).port)

    def _answer(self, messages: list[Message], request: Request) -> Iterator[str | Reply]:
        if error := self.failure():
            raise error
        self.log.append(exchange := self._exchange(messages, request))
        reply = exchange.reply
        yield reply.text[:-3]
        if reply.usage.output_tokens % 10 == 0:  # Long enough for a reader to be shown a draft.
            time.sleep(1)
        if error := self.failure():
            exchange.is_billed = False
            raise error
        yield replace(reply, text=reply.text[-3:])

    def _exchange(self, messages: list[Message], request: Request) -> Exchange:
        begun = max(at for at, message in enumerate(messages) if message.role == "user")
        turn = sum(message.role == "assistant" for message in messages[begun:])
        number = next(self._numbers)
        calls = [
            ToolCall(tool, arguments, f"call_{number}_{index}")
            for index, (tool, arguments) in enumerate(Prompt.read(messages[begun].text).calls(turn))
        ]
        # The input is billed nearly as dearly as a cap allows for.
        tokens_in = _TEMPLATE_TOKENS + sum(len(message.text) for message in messages)
        usage = Usage(tokens_in, 1 + number % min(97, request.max_tokens or 97))
        # No two replies are alike, so a stored one tells which request it answered.
        return Exchange(number, messages, Reply(f"Reply {number} says so.", calls, usage))
