"""Which of the things that a page shows have been deleted since it was drawn."""

from dataclasses import dataclass

from pydantic import Field

from stepwell.agents import ids
from stepwell.agents.conversations import listing
from stepwell.queue.db.statement import Statement
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Id, Params, Text
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class Subjects(Params):
    job: list[Id] = Field(default_factory=list, max_length=1000)
    run: list[Text] = Field(default_factory=list, max_length=1000)
    listed: list[Text] = Field(default_factory=list, max_length=1000)
    """A conversation's `created_at`, `_` and `id`, since a new one may take an old one's id."""


@dataclass(frozen=True)
class Deleted:
    job: list[str]
    """As text, so that no digit is lost."""
    run: list[str]
    listed: list[str]


@endpoints("GET", "/api/deleted")
async def find_deleted(ctx: RequestContext, params: Subjects) -> Deleted:
    """Those of the given jobs, runs and conversations that do not exist."""
    for run in params.run:
        ids.conversation_of(run)
    conversations = [listing.parse_cursor(cursor) for cursor in params.listed]
    return await ctx.run(
        Statement(
            """
            select
                array(select unnest(%(jobs)s::bigint[])::text except
                      select id::text from {schema}.jobs where id = any(%(jobs)s::bigint[])),
                array(select unnest(%(runs)s::text[]) except
                      select id from {schema}.runs where id = any(%(runs)s::text[])),
                array(select cursor
                      from unnest(%(cursors)s::text[], %(times)s::text[], %(ids)s::text[])
                          given (cursor, at, id)
                      where (select created_at from {schema}.conversations where id = given.id)
                          is distinct from at::timestamptz)
            """,
            {
                "jobs": params.job,
                "runs": params.run,
                "cursors": params.listed,
                "times": [at for at, _ in conversations],
                "ids": [each for _, each in conversations],
            },
            lambda rows: Deleted(*rows[0]),
        )
    )
