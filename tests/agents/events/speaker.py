"""A model whose stream the test dictates."""

import asyncio

from stepwell.agents import Agent
from stepwell.testing import ScriptedModel


class Speaker:
    """A model that streams what the test puts in, raises what is an error, and ends at None."""

    def __init__(self, app, name="shop", **options):
        self._parts = asyncio.Queue()
        self.is_listened_to = False
        self.agent = Agent(app, name, model=ScriptedModel(self._script), **options)

    def say(self, *parts):
        for part in parts:
            self._parts.put_nowait(part)

    async def _script(self, messages):
        self.is_listened_to = True
        while (part := await self._parts.get()) is not None:
            if isinstance(part, Exception):
                raise part
            yield part


def showing(text):
    return lambda screen: screen.draft == text
