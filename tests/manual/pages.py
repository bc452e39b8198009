"""The manual's pages, and the code samples in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]

_SAMPLE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Sample:
    language: str
    code: str
    line: int
    heading: str


def samples(page, *languages):
    text = page.read_text()
    found = []
    for match in _SAMPLE.finditer(text):
        if match[1] in languages:
            before = text[: match.start(2)]
            heading = headings(text[: match.start()])[-1]
            found.append(Sample(match[1], match[2], before.count("\n") + 1, heading))
    return found


def prose(text):
    return _SAMPLE.sub("", text)


def headings(text):
    return re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)


def links(page):
    """Each link within the project, as a path and an anchor."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page.read_text()))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]
