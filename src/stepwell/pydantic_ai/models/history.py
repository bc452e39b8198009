"""Our messages and attachments as the parts of a request of Pydantic AI's."""

from pydantic_ai.messages import (
    AudioUrl,
    BinaryContent,
    DocumentUrl,
    FileUrl,
    ImageUrl,
    ModelRequestPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
    VideoUrl,
)

from stepwell.agents import Attachment, Message
from stepwell.errors import InvalidInput

_URL_CLASSES: dict[str, type[ImageUrl | AudioUrl | VideoUrl | DocumentUrl]] = {
    "image": ImageUrl,
    "audio": AudioUrl,
    "video": VideoUrl,
}


def part_of(message: Message) -> list[ModelRequestPart]:
    """Translates a user message, a note or a tool's result."""
    text = message.text
    if message.role == "note" and text:
        # Many models take a system message only at the start.
        text = f"<note>\n{text}\n</note>"
    files = [content_of(attachment) for attachment in message.attachments]
    content = [*filter(None, [text]), *files] if files else text
    if message.role != "tool":
        return [UserPromptPart(content)]
    name, call_id = message.tool_name or "", message.call_id or ""
    return [
        ToolReturnPart(name, content, call_id, outcome="failed" if message.is_error else "success")
    ]


def content_of(attachment: Attachment) -> UserContent:
    kind, name = attachment.media_type, attachment.name
    if attachment.url is None:
        binary = BinaryContent(attachment.content, media_type=kind, identifier=name)
        return BinaryContent.narrow_type(binary)
    url_class = _URL_CLASSES.get(kind.partition("/")[0], DocumentUrl)
    return url_class(attachment.url, media_type=kind, identifier=name)


def attachment_of(content: object) -> Attachment | None:
    """Returns None unless `content_of` would give the same content back from the attachment."""
    if not isinstance(content, BinaryContent | FileUrl) or content.vendor_metadata:
        return None
    try:
        if isinstance(content, BinaryContent):
            unnamed: BinaryContent | FileUrl = BinaryContent(
                content.data, media_type=content.media_type
            )
            data, url = content.base64, None
        else:
            url_class = _URL_CLASSES.get(content.media_type.partition("/")[0], DocumentUrl)
            if content.force_download or type(content) is not url_class:
                return None
            unnamed, data, url = url_class(content.url), None, content.url
        name = None if content.identifier == unnamed.identifier else content.identifier
        return Attachment(content.media_type, data, url, name)
    except (InvalidInput, ValueError):  # Too large, empty, or of a type that cannot be told.
        return None
