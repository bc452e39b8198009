"""Gives each event loop a model that it can use, and closes that model's client with the loop."""

import asyncio
import weakref
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model

from stepwell.agents import ModelError
from stepwell.pydantic_ai.models.chains import choices


class ModelPerLoop:
    """A connection belongs to the loop that opened it, and a forked process has a new loop.

    A string gives each loop a model of its own. A ready-made model is shared, and its provider
    replaces its HTTP client once the loops that used it have ended.
    """

    def __init__(self, source: Model | str) -> None:
        self._source = source
        self._models: dict[asyncio.AbstractEventLoop, asyncio.Task[Model]] = {}

    async def get(self) -> Model:
        loop = asyncio.get_running_loop()
        opening = self._models.get(loop)
        # A failure is not kept, since a key may be set later.
        if opening is None or (opening.done() and (opening.cancelled() or opening.exception())):
            opening = self._models[loop] = loop.create_task(self._open(loop))
        return await asyncio.shield(opening)

    async def _open(self, loop: asyncio.AbstractEventLoop) -> Model:
        for ended in [each for each in list(self._models) if each.is_closed()]:
            self._models.pop(ended, None)
        if isinstance(model := self._source, str):
            model = await asyncio.to_thread(_made, model)  # An SDK may look for credentials.
        keeper = _kept_open(model)
        await anext(keeper)
        _keepers[keeper] = loop, weakref.ref(self)
        # A program may make a model for each call, so those that it has dropped are closed now.
        for each, (its_loop, owner) in list(_keepers.items()):
            if its_loop.is_closed():
                _keepers.pop(each, None)
            elif its_loop is loop and owner() is None and each in _keepers:
                del _keepers[each]
                await each.aclose()
        return model


_keepers: dict[
    AsyncGenerator[None, None], tuple[asyncio.AbstractEventLoop, weakref.ref[ModelPerLoop]]
] = {}
"""These outlive their owners, since the garbage collector cannot wait for a client to close."""


async def _kept_open(model: Model) -> AsyncGenerator[None, None]:
    # asyncio closes each open async generator before its loop ends.
    async with AsyncExitStack() as stack:
        for choice in choices(model):
            if choice.provider is not None:
                await stack.enter_async_context(choice.provider)
        yield


def _made(name: str) -> Model:
    try:
        return infer_model(name)
    except Exception as error:
        is_key = isinstance(error, UserError) and "_API_KEY" in str(error)
        code = "missing_api_key" if is_key else "invalid_setting"
        raise ModelError(f"{name} cannot be used: {error}", code=code, sent=False) from error
