"""The steps that bring a schema to this release's version."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from stepwell.queue.db import functions
from stepwell.queue.db.source_files import source_files

FUNCTIONS_LAYER = "sql"


@dataclass(frozen=True)
class Migration:
    """One step in setting up or upgrading the schema.

    Attributes:
        layer: `queue` or `agents` for a change to tables, and `sql` for the functions and views.
        version: The layer's version once this step is applied.
    """

    layer: str
    version: int
    name: str
    sql: str = field(repr=False)

    @property
    def breaking(self) -> bool:
        """Whether earlier releases must refuse the schema once this step is applied."""
        return self.sql.startswith("-- breaking")

    def __str__(self) -> str:
        return f"{self.layer} {self.version} ({self.name})"


@cache
def bundled() -> Sequence[Migration]:
    """This release's steps in order: the numbered migrations, and then the functions."""
    steps = []
    for file in source_files("migrations"):
        number, _, name = file.stem.partition("_")
        steps.append(Migration(file.layer, int(number), name, file.text))
    return [*steps, functions_step(len(functions.revisions()), functions.definitions())]


def functions_step(revision: int, definitions: list[str]) -> Migration:
    return Migration(FUNCTIONS_LAYER, revision, "functions", functions.installation(definitions))
