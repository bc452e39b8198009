"""A conversation as `UIMessage[]`."""

from collections import defaultdict
from typing import Any, NamedTuple

from stepwell.agents import Event
from stepwell.web.chat_app.ai_sdk.messages import AssistantMessage, message_id, user_json
from stepwell.web.chat_app.ai_sdk.parts import FileUrl
from stepwell.web.chat_app.conversation import UserConversation


class History(NamedTuple):
    messages: list[dict[str, Any]]
    """Stops before an answer that is being written, which only a stream sends."""
    pending: list[str]
    """The ids of the answers that have not ended. A page keeps its copies, and their messages."""

    def to_chunk(self) -> dict[str, Any]:
        return {"type": "data-history", "data": self._asdict(), "transient": True}


async def history_of(conversation: UserConversation, file_url: FileUrl) -> History:
    by_run: defaultdict[str, list[Event]] = defaultdict(list)
    for event in (await conversation.history()).events:
        by_run[event.run_id].append(event)
    messages: list[dict[str, Any]] = []
    answers, pending = await conversation.answers(), []
    for at, answer in enumerate(answers):
        built = AssistantMessage(answer, file_url)
        for run in answer.runs:
            for event in by_run[run.id]:
                built.add(event)
        messages += built.copied + [user_json(message, file_url) for message in built.asked]
        if built.is_at_rest and not built.is_void:
            messages.append(built.to_json())
        if built.ending is None:
            pending = [message_id(it) for it in answers[at:]]
            break
    # A retry may post only this message, which must then show that it was once stored.
    if messages and messages[0]["role"] == "user":
        messages[0]["metadata"] = {"stamp": answers[0].id}
    return History(messages, pending)
