"""Attachments that a provider refuses. The model is shown a line of text in their place.

A status alone does not tell a refused attachment from a wrong setting. So an attachment is left out
only if the error names attachments and no setting, or if the same call succeeds without it. A mark
in the transcript records that, for the one model that refused it.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stepwell.agents.models import Message, ModelError, Reply
from stepwell.agents.models.http.failures import blames_content
from stepwell.agents.models.http.normalize import in_file_tags
from stepwell.agents.models.model import OVERFLOW_CODE

_MARK = "refused_attachments"
_LEFT_OUT = "This attachment is left out: the provider refused it."
_ABOUT_ACCESS = (401, 402, 403)
_KINDS = "image|pdf|document|file|audio|video|attachment|media.type|mime|multimodal"
_NAMES_ONE = re.compile(rf"(?<![a-z])({_KINDS})s?(?![a-z])", re.IGNORECASE)
_NAMES_A_SETTING = re.compile("param|argument|field|option|setting|header|tool", re.IGNORECASE)


class AttachmentFilter:
    """One call of one model, without the attachments that the model cannot take."""

    def __init__(
        self, model: str, transcript: Sequence[Message], asked_at: int, *, compacts: bool
    ) -> None:
        """`asked_at` is the message to answer. If its attachment is refused, the call fails."""
        self.marks: dict[str, Any] = {}
        """What the call has shown, to store with its reply or with its failure."""
        self.left_out: set[int] = set()
        """The positions whose attachments the last call lacked."""
        self._model = model
        self._transcript = transcript
        self._asked_at = asked_at
        self._compacts = compacts

    async def ask(
        self, call: Callable[[Sequence[Message]], Awaitable[Reply]], messages: Sequence[Message]
    ) -> Reply:
        marked = (each.marks.get(_MARK, {}) for each in self._transcript if each.marks)
        self.left_out = known = {at for by in marked for at in by.get(self._model, ())}
        messages = without_attachments(messages, self._transcript, known)
        try:
            return await call(messages)
        except ModelError as error:
            if not self._may_be_the_cause(error):
                raise
            last = error

        sent = self._positions_in(messages)
        for suspects in self._suspects(sent - {self._asked_at}):
            self.left_out = known | suspects
            try:
                reply = await call(without_attachments(messages, self._transcript, suspects))
            except ModelError as error:
                if not self._may_be_the_cause(error):
                    raise
                last = error
            else:
                self.marks = {_MARK: {self._model: sorted(suspects)}}
                return reply
        is_final = blames_content(last) or (last.status is None and not last.retryable)
        is_plain = _names_attachments(last) and not _NAMES_A_SETTING.search(str(last))
        if self._asked_at in sent and is_final and is_plain:
            self.marks = {_MARK: {self._model: [self._asked_at]}}
        raise last

    def _may_be_the_cause(self, error: ModelError) -> bool:
        if error.code == OVERFLOW_CODE:
            return not self._compacts
        return _names_attachments(error) or blames_content(error)

    def _positions_in(self, messages: Sequence[Message]) -> set[int]:
        """Find attachments by identity, since a step may pass the model any list of messages."""
        sent = {id(file) for each in messages for file in each.attachments}
        return {
            at
            for at, each in enumerate(self._transcript)
            if not sent.isdisjoint(map(id, each.attachments))
        }

    def _suspects(self, positions: set[int]) -> Iterator[set[int]]:
        """First those that no reply has followed. The others passed once, but a URL can expire."""
        replies = (at for at, each in enumerate(self._transcript) if each.role == "assistant")
        last_reply = max(replies, default=0)
        if unanswered := {at for at in positions if at >= last_reply}:
            yield unanswered
        if unanswered != positions:
            yield positions


def without_attachments(
    messages: Sequence[Message], transcript: Sequence[Message], positions: Collection[int]
) -> Sequence[Message]:
    gone = {id(file) for at in positions for file in transcript[at].attachments}
    return [_replaced(each, gone) for each in messages] if gone else messages


def _names_attachments(error: ModelError) -> bool:
    is_refusal = error.sent and not error.rate_limited and error.status not in _ABOUT_ACCESS
    return is_refusal and bool(_NAMES_ONE.search(f"{error.code} {error}"))


def _replaced(message: Message, gone: Collection[int]) -> Message:
    lines = [in_file_tags(file, _LEFT_OUT) for file in message.attachments if id(file) in gone]
    if not lines:
        return message
    text = "\n\n".join(filter(None, [message.text, *lines]))
    kept = [file for file in message.attachments if id(file) not in gone]
    return replace(message, text=text, attachments=kept)
