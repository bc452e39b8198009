"""Carries a reply's text to a listener as it arrives, through any class that wraps the model."""

from contextvars import ContextVar
from typing import Protocol

from stepwell.agents.models import wire


class Listener(Protocol):
    """Both methods are called on the event loop, and must not block."""

    def text(self, delta: str, /) -> None:
        """More of the reply's text."""

    def reset(self) -> None:
        """The text so far is void: the reply starts again."""


class Stream:
    """What one listener has been shown."""

    def __init__(self, listener: Listener) -> None:
        self.speaker: object = None
        """The one call that is heard. None stands for the user's class around the calls."""
        self._listener = listener
        self._shown: list[str] = []
        self._half = ""

    def add(self, delta: str) -> None:
        delta, self._half = self._half + delta, ""
        if not delta.isascii():
            # An event may end between the two halves of a character.
            delta = wire.join([delta])
            if "\ud800" <= delta[-1] <= "\udbff":
                delta, self._half = delta[:-1], delta[-1]
        self._show(delta)

    def restart(self) -> None:
        self._half = ""
        if self._shown:
            self._shown.clear()
            self._listener.reset()

    def settle(self, text: str) -> None:
        """Make what was shown equal the reply's text. A reply that never streamed stays silent."""
        if not self._shown:
            return
        shown = "".join(self._shown)
        if not text.startswith(shown):
            self.restart()
        self._show(text.removeprefix(shown))

    def _show(self, delta: str) -> None:
        if delta:
            self._shown.append(delta)
            self._listener.text(delta)


_voice: ContextVar[tuple[Stream | None, object]] = ContextVar(
    "stepwell.voice", default=(None, None)
)
"""Where text goes, and the call that it comes from."""


_NOBODY = object()


def _heard() -> Stream | None:
    stream, speaker = _voice.get()
    return stream if stream and stream.speaker is speaker else None


def stream_text(delta: str) -> None:
    """Pass on a piece of the reply, from inside a model's `complete`."""
    if stream := _heard():
        stream.add(delta)


def restart_stream() -> None:
    """Take back the pieces so far, from inside a model's `complete`."""
    if stream := _heard():
        stream.restart()


class Listening:
    """Around calls whose text goes to the listener."""

    def __init__(self, listener: Listener) -> None:
        self._stream = Stream(listener)

    def __enter__(self) -> Stream:
        self._token = _voice.set((self._stream, None))
        return self._stream

    def __exit__(self, *_: object) -> None:
        self._stream.speaker = _NOBODY  # A call that was left running is heard no more.
        _voice.reset(self._token)


class Speaking:
    """One call, which starts the text anew. Of calls made at once, only the first is heard."""

    def __enter__(self) -> None:
        self._stream, self._outer = _voice.get()
        if stream := _heard():
            stream.restart()
            stream.speaker = self
        self._token = _voice.set((self._stream, self))

    def __exit__(self, *_: object) -> None:
        _voice.reset(self._token)
        if self._stream and self._stream.speaker is self:
            self._stream.speaker = self._outer
