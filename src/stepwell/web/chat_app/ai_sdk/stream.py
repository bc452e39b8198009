"""Following answers as a UI message stream.

The protocol carries only assistant messages, and only a stream that resumes can carry several. Two
transient parts give a page the rest: `data-history` has the messages, and `data-resume` asks the
page to resume.

A stream brings the history unless its request has shown the current stamp, and it stamps an answer
that has ended. So a page that has the current stamp has all that came before it.
"""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from functools import partial

from stepwell.agents import Event
from stepwell.errors import NotFound
from stepwell.web.chat_app.ai_sdk.chunks import RESUME, ChunkWriter
from stepwell.web.chat_app.ai_sdk.history import History, history_of
from stepwell.web.chat_app.ai_sdk.messages import AssistantMessage
from stepwell.web.chat_app.ai_sdk.parts import Part
from stepwell.web.chat_app.conversation import UserConversation
from stepwell.web.chat_app.runs import Answer
from stepwell.web.chat_app.sse import EventStream, Frame
from stepwell.web.chat_app.visit import Visit

_DONE = "[DONE]"
_HELD_UP = "An earlier message waits for your approval. This one will be answered after it."
_ERASED = "This chat has been deleted."
_NOTHING = History([], []).to_chunk()

_Batches = AsyncGenerator[list[Frame], None]


class AnswerStream:
    """Sends the answer from its start, or from the parts that the client `holds`.

    It ends with the answer, or when the user is asked for an approval. `objection` then ends
    the stream as an error. Only a client that is known to be up to date may go without the history.
    """

    def __init__(
        self,
        visit: Visit,
        conversation: UserConversation,
        answer: Answer,
        *,
        holds: Sequence[Part] = (),
        objection: str | None = None,
        with_history: bool = True,
    ) -> None:
        self._visit, self._conversation, self._answer = visit, conversation, answer
        self._holds, self._objection, self._with_history = holds, objection, with_history
        self._file_url = partial(visit.file_url, conversation)
        self._message = AssistantMessage(answer, self._file_url)
        self._writer = ChunkWriter(reset_step=visit.service.reset_step)
        self._earlier_questions: set[str] = set()
        self._waiting = ""
        """The notice of a wait for the cap, by this answer or by one that it is queued behind."""

    def response(self) -> EventStream:
        return _response(self._visit, self._alone())

    def resumed(self) -> EventStream:
        """Goes on through the answers behind this one."""
        return _response(self._visit, self._with_later_answers())

    async def _alone(self) -> _Batches:
        async with aclosing(self._batches(is_asked_for=True)) as batches:
            async for batch in batches:
                yield batch
        # A message that was held up by this decision has no stream any more, so the page resumes.
        if self._holds and await self._next_answer():
            yield [RESUME]
        yield list(self._ending())

    async def _with_later_answers(self) -> _Batches:
        stream = self
        while True:
            async with aclosing(stream._batches()) as batches:
                async for batch in batches:
                    yield batch
            if (answer := await stream._next_answer()) is None:
                break
            stream = AnswerStream(self._visit, self._conversation, answer)
        # Each load of a page replays the last answer, and must not raise its failure again.
        yield list(stream._ending() if self._answer.is_open else stream._finish())

    async def _batches(self, *, is_asked_for: bool = False) -> _Batches:
        message, writer = self._message, self._writer
        reader = self._conversation.reader(await self._first_cursor())
        for event in (await reader.so_far()).events:
            self._add(event)
        writer.continue_from(self._holds, message.parts)
        # A page keeps a message that has no answer at all, since it may never have arrived.
        is_shown = is_asked_for or not message.is_void
        batch: list[Frame] = [{"type": "start", "messageId": message.id}] if is_shown else []
        events, told = aiter(reader), None
        while True:
            batch += [*writer.waiting(self._waiting), *writer.chunks(message.parts)]
            if is_over := message.is_at_rest or bool(self._earlier_questions):
                batch += writer.end_step()
                if is_shown and message.metadata is not None:
                    batch.append({"type": "message-metadata", "messageMetadata": message.metadata})
            # The history follows the chunks, since it has fields that no chunk can set.
            differs = writer.needs_history or not message.asked
            with_history = self._with_history or (is_over and differs)
            if with_history and told != (stage := (len(message.asked), is_over)):
                history, told = await history_of(self._conversation, self._file_url), stage
                batch.append(history.to_chunk())
            yield batch
            if is_over:
                return
            batch = []
            self._add(await anext(events))

    async def _first_cursor(self) -> str:
        """A queued answer is read from the run that it waits for, which may ask the user."""
        if self._answer.runs[0].state != "queued":
            return self._answer.cursor
        ahead = (it for it in await self._conversation.answers() if it.is_open)
        return min([self._answer, *ahead], key=lambda it: it.number).cursor

    async def _next_answer(self) -> Answer | None:
        if self._message.ending is None:
            return None
        answers = await self._conversation.answers()
        return next((it for it in answers if it.number > self._answer.last.number), None)

    def _add(self, event: Event) -> None:
        if event.type == "waiting":
            is_later = self._message.ending is not None
            self._waiting = "" if is_later else event.text
        elif self._answer.has(event.run_id):
            self._message.add(event)
        elif event.approval is not None and event.approval.approver == "user":
            self._earlier_questions.discard(event.approval.id)
            if event.approval.state == "pending":
                self._earlier_questions.add(event.approval.id)

    def _ending(self) -> Iterator[Frame]:
        ending = self._message.ending
        if ending is None and self._earlier_questions:
            yield from _error(_HELD_UP)
        elif ending is not None and ending.state == "failed":
            yield from _error(ending.text)
        elif self._objection is not None:
            yield from _error(self._objection)
        else:
            yield from self._finish()

    def _finish(self) -> Iterator[Frame]:
        ending, is_cut_short = self._message.ending, self._message.is_cut_short
        reason = "tool-calls" if ending is None else "other" if is_cut_short else "stop"
        yield {"type": "finish", "finishReason": reason}
        yield _DONE


def empty_chat(visit: Visit) -> EventStream:
    """The page may still show a chat that has been erased."""
    return _response(visit, _only([_NOTHING, {"type": "finish"}, _DONE]))


async def erased_chat(visit: Visit, conversation: UserConversation) -> EventStream:
    """Begins an answer, so that the page drops the posted message along with it."""
    history = await history_of(conversation, partial(visit.file_url, conversation))
    start = {"type": "start", "messageId": "erased"}
    return _response(visit, _only([start, history.to_chunk(), *_error(_ERASED)]))


def _response(visit: Visit, batches: _Batches) -> EventStream:
    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    return EventStream(visit, _until_erased(batches), _error, headers)


async def _until_erased(batches: _Batches) -> _Batches:
    try:
        async with aclosing(batches):
            async for batch in batches:
                yield batch
    except NotFound:
        yield [_NOTHING, *_error(_ERASED)]


async def _only(batch: list[Frame]) -> _Batches:
    yield batch


def _error(sentence: str) -> list[Frame]:
    return [{"type": "error", "errorText": sentence}, _DONE]
