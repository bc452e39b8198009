"""Finding the SQL files that ship in each layer of the package."""

from importlib.resources import files
from typing import Literal, NamedTuple


class SourceFile(NamedTuple):
    layer: str
    stem: str
    text: str


def source_files(folder: Literal["migrations", "sql"]) -> list[SourceFile]:
    """Return the SQL files in each layer's `folder`, sorted by layer and then by name.

    The queue's files come first, since every other layer builds on the queue.
    """
    found = [
        SourceFile(layer.name, file.name.removesuffix(".sql"), file.read_text("utf-8"))
        for layer in files("stepwell").iterdir()
        if (layer / folder).is_dir()
        for file in (layer / folder).iterdir()
        if file.name.endswith(".sql")
    ]
    return sorted(found, key=lambda file: (file.layer != "queue", file.layer, file.stem))
