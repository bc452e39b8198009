"""What model calls have cost, by tenant, agent, model and day, and the tenants' caps."""

import asyncio
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator
from starlette.responses import Response

from stepwell.agents.ledger import shown_caps
from stepwell.agents.ledger.breakdown import Breakdown, Selection
from stepwell.errors import InvalidInput
from stepwell.web.endpoint import Endpoints
from stepwell.web.filter_form import FilterForm
from stepwell.web.params import Key, Limit, Name, Params
from stepwell.web.request_context import RequestContext
from stepwell.web.views import ranking
from stepwell.web.views.ranking import Measure, Ranking
from stepwell.web.views.rendering import render

endpoints = Endpoints()

_CAPS_AT_ONCE = 20
_USUAL_DAYS = 30
_DAYS_SHOWN = 31


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise ValueError("write a date that exists, such as 2030-01-31") from None


Day = Annotated[date, BeforeValidator(_day)]


class UsagePage(Params):
    partition: Name | None = None
    agent: Name | None = None
    model: Key | None = None
    first: Day | None = None
    last: Day | None = None
    """Both days count. Without them, the period is the 30 days that end with today."""
    order: Measure = "dollars"
    limit: Limit = 10
    """How many rows each table has."""
    cursor: Name | None = None
    """The last tenant of the caps on the page before."""

    def selection(self, today: date) -> Selection:
        last = min(self.last or today, today)
        first = self.first or date.fromordinal(max(last.toordinal() - _USUAL_DAYS + 1, 1))
        if first > last:
            raise InvalidInput(f"the first day is after {'today' if last == today else 'the last'}")
        return Selection(self.partition, self.agent, self.model, first, last)


@endpoints("GET", "/usage")
async def usage(ctx: RequestContext, form: FilterForm[UsagePage]) -> Response:
    today = datetime.now(UTC).date()
    found = await form.find(partial(_read, ctx, today))
    return render(ctx, "usage", form=form, periods=_periods(today), **(found or {}))


async def _read(ctx: RequestContext, today: date, params: UsagePage) -> dict[str, Any]:
    chosen = params.selection(today)
    caps = await ctx.run(
        shown_caps.terms_of(params.partition, params.cursor or "", _CAPS_AT_ONCE + 1)
    )
    page = dict(list(caps.items())[:_CAPS_AT_ONCE])
    sums_reading, caps_reading = ctx.site.spending.usage(chosen), ctx.site.spending.spent(page)
    sums, spent, effects, estimated = await asyncio.gather(
        sums_reading.get(),
        caps_reading.get(),
        ctx.site.spending.effects(tuple(page)).get(),
        ctx.site.spending.estimated_calls(page, params.partition, today),
    )
    return {
        "chosen": chosen,
        "total": sums and sums.total,
        "tables": sums and _tables(sums, params),
        "sums_reading": sums_reading,
        "caps": page,
        "next_caps": list(page)[-1] if len(caps) > len(page) else None,
        "spent": spent or {},
        "effects": effects or {},
        "estimated": estimated,
        "caps_reading": caps_reading,
    }


def _tables(sums: Breakdown, params: UsagePage) -> dict[str, Ranking]:
    total = sums.total
    return {
        key: ranking.largest(sums.by[key], total, params.order, params.limit)
        for key in ("partition", "agent", "model")
    } | {"day": ranking.latest(sums.by["day"], total, max(params.limit, _DAYS_SHOWN))}


def _periods(today: date) -> dict[str, tuple[date | None, date | None]]:
    """The first and last day of each period that is offered."""
    month = today.replace(day=1)
    eve = month - timedelta(days=1)
    return {
        "Today": (today, None),
        "7 days": (today - timedelta(days=6), None),
        "30 days": (None, None),
        "This month": (month, None),
        "Last month": (eve.replace(day=1), eve),
    }
