"""The files of one result, each of which leaves a label in the result's text."""

import re
from contextlib import suppress

from stepwell.agents.models import Attachment
from stepwell.errors import InvalidInput

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "audio/wav": re.compile(rb"RIFF....WAVE", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
_UNTYPED = "application/octet-stream"
_MOST_BYTES_AS_HEX = 256


class Files:
    def __init__(self) -> None:
        self._numbers: dict[Attachment, int] = {}

    @property
    def attached(self) -> list[Attachment]:
        return list(self._numbers)

    def add(self, file: Attachment) -> str:
        """Attach a file, and return its label."""
        number = self._numbers.setdefault(file, len(self._numbers) + 1)
        return f"[attachment {number}: {file.filename}]"

    def add_bytes(self, content: bytes, media_type: str = "", name: str | None = None) -> str:
        """Return the text that stands for `content`, and attach it if it is a file of a known type.

        A signature overrules `media_type`, since providers refuse an image with a wrong type.
        """
        signed = (kind for kind, signature in _SIGNATURES.items() if signature.match(content))
        media_type = next(signed, media_type.partition(";")[0].strip().lower() or _UNTYPED)
        if media_type != _UNTYPED:
            with suppress(InvalidInput):
                return self.add(Attachment.from_bytes(content, media_type, name=name))
        with suppress(UnicodeDecodeError):
            return content.decode()
        if len(content) <= _MOST_BYTES_AS_HEX:
            return f"0x{content.hex()}"
        return f"[{len(content):,} bytes of {media_type} cannot be shown]"
