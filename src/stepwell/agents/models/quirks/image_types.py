"""Which images a host can read. It refuses the whole request for any other."""

from stepwell.agents.models.attachment import Attachment

_USUAL = {"image/jpeg", "image/png", "image/webp", "image/gif"}
_BY_VENDOR: dict[str | None, set[str]] = {
    "openai": _USUAL,
    "azure.ai.openai": _USUAL,
    "groq": _USUAL,
    "x_ai": _USUAL - {"image/gif"},
}


def reads_image(vendor: str | None, image: Attachment) -> bool:
    return vendor not in _BY_VENDOR or image.media_type in _BY_VENDOR[vendor]
