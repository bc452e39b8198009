"""Carries a reply's text to a listener as it arrives, through any class that wraps the model."""

from contextvars import ContextVar
from typing import Protocol

from stepwell.agents.models import sizes, wire


class Listener(Protocol):
    """Receives a reply's text as it streams. Both methods run on the event loop: do not block."""

    def text(self, delta: str, /) -> None:
        """Receives the next piece of the reply's text."""

    def reset(self) -> None:
        """Discards the text received so far, because the reply is starting again."""


class Stream:
    """Tracks the text that one listener has received."""

    def __init__(self, listener: Listener) -> None:
        self.speaker: object = None
        """The one call whose text is forwarded. None means the custom model around the calls."""
        self._listener = listener
        self._shown: list[str] = []
        self._half = ""

    def add(self, delta: str) -> None:
        delta, self._half = self._half + delta, ""
        if not delta.isascii():
            # An event may end between the two halves of a surrogate pair.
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
        """Brings the listener's text in line with the final reply, unless nothing was streamed."""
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
"""The stream that text goes to, and the call that the text comes from."""


_NOBODY = object()


def _heard() -> Stream | None:
    stream, speaker = _voice.get()
    return stream if stream and stream.speaker is speaker else None


def stream_text(delta: str) -> None:
    """Sends a piece of the reply to the listener. Call it inside a model's `complete`.

    Raises ModelError once the call has streamed more than a reply may hold.
    """
    if isinstance(call := _voice.get()[1], Speaking):
        call.count(delta)
    if stream := _heard():
        stream.add(delta)


def restart_stream() -> None:
    """Tells the listener to discard the pieces so far. Call it inside a model's `complete`."""
    if stream := _heard():
        stream.restart()


class Listening:
    """A context in which the text of model calls goes to the listener."""

    def __init__(self, listener: Listener) -> None:
        self._stream = Stream(listener)

    def __enter__(self) -> Stream:
        self._token = _voice.set((self._stream, None))
        return self._stream

    def __exit__(self, *_: object) -> None:
        # A call that is still running may no longer reach the listener.
        self._stream.speaker = _NOBODY
        _voice.reset(self._token)


class Speaking:
    """The context of one model call, which restarts the streamed text.

    If several calls run at once, only the text of the first reaches the listener.
    """

    def __init__(self) -> None:
        self._characters = self._pieces = 0

    def count(self, delta: str) -> None:
        self._characters += len(delta)
        self._pieces += 1
        if self._characters > sizes.REPLY_BYTES:
            raise sizes.reply_too_large(f"its text passed {sizes.REPLY_BYTES // sizes.MIB} MiB")
        if self._pieces > sizes.STREAM_LINES:
            raise sizes.reply_too_large(f"its text passed {sizes.STREAM_LINES:,} pieces")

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
