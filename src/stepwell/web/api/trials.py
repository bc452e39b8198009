"""Reading, cancelling and deleting trials."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from stepwell.agents.trials import records, store
from stepwell.agents.trials.comparison import Difference
from stepwell.agents.trials.records import TrialReport, TrialTurn, Verdict
from stepwell.agents.trials.trial import Trial
from stepwell.errors import InvalidInput, NotFound
from stepwell.web.api.job_changes import Changed
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Limit, Name, Params
from stepwell.web.reads import trials
from stepwell.web.reads.asked import Asked, asked_in
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()

_CURSOR_TIME = "%Y%m%dT%H%M%S.%f"


class TrialPage(Params):
    limit: Annotated[int, Field(ge=1, le=100)] = 10
    cursor: Name | None = None
    """The `next` of the page before."""


class ByName(Params):
    id: Name


class ByNumber(ByName):
    number: Annotated[int, Field(ge=1, lt=2**31)]


class TurnFilter(ByName):
    verdict: Verdict | None = None
    difference: Difference | None = None
    """With the verdict `same`, `answer` gives the answers in other words."""
    after: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The last number of the page before."""
    limit: Limit = 20


@dataclass(frozen=True)
class Trials:
    trials: list[trials.TrialSummary]
    next: str | None


@dataclass(frozen=True)
class TrialState:
    report: TrialReport
    sampled: int
    """How many turns it began with. A turn goes when its conversation is deleted."""
    waits_for_node: bool
    """Whether turns are pending, and no live node has the candidate."""


@dataclass(frozen=True)
class TriedTurn:
    turn: TrialTurn
    asked: Asked | None
    """The message that it replied to. It is null if the page's messages were too large to read."""


@endpoints("GET", "/api/trials")
async def list_trials(ctx: RequestContext, params: TrialPage) -> Trials:
    """Trials, the newest first, with their turns counted by verdict."""
    found = await ctx.run(trials.newest(_place(params.cursor), params.limit + 1))
    if len(found) <= params.limit:
        return Trials(found, None)
    last = found[-2]
    return Trials(found[:-1], f"{last.created_at.astimezone(UTC):{_CURSOR_TIME}}_{last.id}")


@endpoints("GET", "/api/trials/{id}")
async def get_trial(ctx: RequestContext, params: ByName) -> TrialState:
    """A trial's report as it stands."""
    report = await Trial(params.id, ctx.database).progress()
    standing = await ctx.run(store.standing(params.id)) if report.pending else None
    waits_for_node = standing is not None and not standing.has_node
    return TrialState(report, await _sampled(ctx, params.id), waits_for_node)


@endpoints("GET", "/api/trials/{id}/turns")
async def list_trial_turns(ctx: RequestContext, params: TurnFilter) -> list[TriedTurn]:
    """A trial's turns in order, each with the stored reply and the candidate's."""
    found = await ctx.run(
        records.turns(params.id, params.verdict, params.difference, params.after, params.limit)
    )
    if not found:
        await _sampled(ctx, params.id)
    asked = await ctx.run(asked_in(found))
    return [TriedTurn(turn, asked.get(turn.number)) for turn in found]


@endpoints("GET", "/api/trials/{id}/turns/{number}")
async def get_trial_turn(ctx: RequestContext, params: ByNumber) -> TrialTurn:
    """One turn of a trial."""
    found = await ctx.run(records.turns(params.id, None, None, params.number - 1, 1))
    if not (found and found[0].number == params.number):
        raise NotFound(f"there is no turn {params.number} in a trial {params.id!r}")
    return found[0]


@endpoints("POST", "/api/trials/{id}/cancel")
async def cancel_trial(ctx: RequestContext, params: ByName) -> Changed:
    """Skip the turns that are pending."""
    return Changed(await Trial(params.id, ctx.database).cancel())


@endpoints("DELETE", "/api/trials/{id}")
async def delete_trial(ctx: RequestContext, params: ByName) -> None:
    """Cancel a trial, and delete it with its copies."""
    await Trial(params.id, ctx.database).delete()


async def _sampled(ctx: RequestContext, trial_id: str) -> int:
    if (count := await ctx.run(trials.sampled(trial_id))) is None:
        raise NotFound(f"there is no trial {trial_id!r}")
    return count


def _place(cursor: str | None) -> tuple[datetime, str] | None:
    if cursor is None:
        return None
    at, _, trial_id = cursor.partition("_")
    try:
        return datetime.strptime(at, _CURSOR_TIME).replace(tzinfo=UTC), trial_id
    except ValueError:
        raise InvalidInput("cursor: it is not the `next` of a page of trials") from None
