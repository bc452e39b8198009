"""The statements for key rotation: finding each stored value's key, and replacing the values."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from stepwell.queue.db.statement import Statement
from stepwell.queue.encryption.envelope import KEY_ID_PATTERN

Table = Literal["live_jobs", "finished_jobs", "join_results", "signals", "cron_entries"]
RowId = int | str

SCANS: list[tuple[list[Table], RowId]] = [
    (["cron_entries"], ""),
    (["live_jobs", "finished_jobs"], 0),
    (["join_results"], 0),
    (["signals"], ""),
]
"""Groups of tables to scan, each with the id to start after.

The tables of a group are read in one snapshot, because rows move between them. Jobs are copied
from schedules, and a join's results from jobs, so each is read after its source.
"""

_PAGE = 1000


class _Layout(NamedTuple):
    id: str
    id_type: str
    columns: dict[str, str]
    """The columns that may hold an encrypted value, at any depth, with their types."""

    @property
    def as_text(self) -> str:
        return f"array[{', '.join(f'{name}::text' for name in self.columns)}]"

    @property
    def is_wanted(self) -> str:
        return f"stored.{self.id} = any(%(ids)s::{self.id_type}[])"


_JOB_COLUMNS = {"args": "json", "checkpoint": "json", "errors": "jsonb"}
_LAYOUTS: dict[Table, _Layout] = {
    "live_jobs": _Layout("id", "bigint", _JOB_COLUMNS),
    "finished_jobs": _Layout("id", "bigint", {**_JOB_COLUMNS, "result": "json"}),
    "join_results": _Layout("id", "bigint", {"result": "json", "error": "jsonb"}),
    "signals": _Layout("name", "text", {"payload": "json"}),
    "cron_entries": _Layout("name", "text", {"args": "text"}),
}


class EncryptedRow(NamedTuple):
    id: RowId
    table: Table
    size: int
    key_ids: list[str]


class Rewrite(NamedTuple):
    id: RowId
    before: Sequence[str | None]
    after: Sequence[str | None]


def page(tables: Sequence[Table], after: RowId) -> Statement[list[EncryptedRow]]:
    parts = " union all ".join(
        f"(select {layout.id} as id, '{table}' as source,"
        f" concat_ws(' ', {', '.join(layout.columns)}) as stored"
        f" from {{schema}}.{table} where {layout.id} > %(after)s order by 1 limit {_PAGE})"
        for table, layout in _LAYOUTS.items()
        if table in tables
    )
    return Statement(
        f"""
        select id, source, octet_length(stored),
               array(select distinct found[1] from regexp_matches(stored, %(pattern)s, 'g') found)
        from (select * from ({parts}) parts order by id limit {_PAGE}) page
        order by id
        """,
        {"after": after, "pattern": KEY_ID_PATTERN},
        lambda rows: [EncryptedRow(*row) for row in rows],
    )


def read(table: Table, ids: list[RowId]) -> Statement[dict[RowId, Sequence[str | None]]]:
    layout = _LAYOUTS[table]
    return Statement(
        f"select {layout.id}, {layout.as_text} from {{schema}}.{table} stored"
        f" where {layout.is_wanted}",
        {"ids": ids},
        lambda rows: {row[0]: row[1] for row in rows},
    )


def replace(table: Table, rewrites: Sequence[Rewrite]) -> Statement[int]:
    """Stores the rewritten values, and returns how many rows it changed.

    It skips a row that is locked or has changed since it was read, so it never waits for a node.
    """
    layout = _LAYOUTS[table]
    changes = ", ".join(
        f"{name} = after[{i}]::{kind}" for i, (name, kind) in enumerate(layout.columns.items(), 1)
    )
    return Statement(
        f"""
        with unchanged as (
            select given.id, after
            from jsonb_to_recordset(%(rewrites)s::jsonb)
                as given (id {layout.id_type}, before text[], after text[])
            join {{schema}}.{table} stored on stored.{layout.id} = given.id
            where {layout.is_wanted} and {layout.as_text} = before
            for update of stored skip locked
        )
        update {{schema}}.{table} stored set {changes}
        from unchanged where stored.{layout.id} = unchanged.id and {layout.is_wanted}
        returning true
        """,
        {
            "ids": [each.id for each in rewrites],
            "rewrites": json.dumps([each._asdict() for each in rewrites]),
        },
        len,
    )
