"""An image or a file that goes to the model with a message."""

import base64
import mimetypes
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from stepwell.errors import InvalidInput

_MEDIA_TYPE = re.compile(r"[a-z]+/[a-z0-9.+_-]+")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")


@dataclass(frozen=True, slots=True)
class Attachment:
    """Make one with `from_path`, `from_bytes` or `from_url`. It is stored with its message."""

    media_type: str
    data: str | None = field(default=None, repr=False)
    """The content, in base64."""
    url: str | None = None
    """Where the provider fetches the content. stepwell never does."""
    name: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.media_type, str) and _MEDIA_TYPE.fullmatch(self.media_type)):
            raise InvalidInput(f'a media type looks like "image/png", not {self.media_type!r}')
        if (self.data is None) == (self.url is None):
            raise InvalidInput("an attachment has either data or a url")
        if self.url is not None and not str(self.url).startswith(("http://", "https://")):
            raise InvalidInput("an attachment's url starts with http:// or https://")
        if self.data is not None and not _is_base64(self.data):
            raise InvalidInput("an attachment's data is base64 text: use Attachment.from_bytes")

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str, *, name: str | None = None) -> Self:
        """Makes an attachment from bytes of the given media type, such as "image/png"."""
        if not content:
            raise InvalidInput(f"{name or 'the attachment'} is empty")
        return cls(media_type, base64.b64encode(content).decode(), name=name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """Reads a file now. By default, the media type is guessed from the file's name."""
        file = Path(path)
        return cls.from_bytes(file.read_bytes(), media_type or _guess(file.name), name=file.name)

    @classmethod
    def from_url(cls, url: str, media_type: str | None = None) -> Self:
        """Refers to a URL that the provider fetches. By default, its path gives the media type."""
        return cls(media_type or _guess(urlsplit(url).path), url=url)

    @property
    def content(self) -> bytes:
        """The decoded bytes. They are empty if the attachment has only a URL."""
        return base64.b64decode(self.data or "")

    @property
    def filename(self) -> str:
        """The attachment's name, or else "file" with the extension of its media type."""
        return self.name or f"file{mimetypes.guess_extension(self.media_type) or ''}"

    @property
    def is_image(self) -> bool:
        """Whether the media type starts with `image/`."""
        return self.media_type.startswith("image/")

    @property
    def location(self) -> str:
        """The attachment's URL, or else a `data:` URL that holds its content."""
        return self.url or f"data:{self.media_type};base64,{self.data}"

    def to_json(self) -> dict[str, str]:
        """Returns the form for storage, which leaves out the fields that are None."""
        fields = {name: getattr(self, name) for name in ("media_type", "data", "url", "name")}
        return {name: value for name, value in fields.items() if value is not None}


def _is_base64(data: object) -> bool:
    return isinstance(data, str) and len(data) % 4 == 0 and bool(_BASE64.fullmatch(data))


def _guess(name: str) -> str:
    media_type, compression = mimetypes.guess_type(name)
    if media_type is None or compression:
        raise InvalidInput(f'the type of "{name}" does not follow from its name: pass media_type')
    return media_type
