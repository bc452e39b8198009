"""The ledger's sums, and the caps on what tenants may spend.

A tenant's name is never part of a path, where browsers and proxies would resolve one such as `..`.
"""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field, StrictInt

from stepwell.agents import Cap, UsageKey, UsageSum
from stepwell.agents.ledger import shown_caps
from stepwell.agents.ledger.caps import checked_terms
from stepwell.agents.ledger.shown_caps import CapTerms
from stepwell.errors import InvalidInput, NotFound
from stepwell.web.endpoint import Endpoints
from stepwell.web.failures import NotAsShown
from stepwell.web.params import Limit, Moment, Name, Params
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class Summing(Params):
    partition: str | None = None
    owner: str | None = None
    agent: str | None = None
    model: str | None = None
    since: Moment | None = None
    """A time or a date. In UTC, unless it names a zone."""
    until: Moment | None = None
    """Only the calls before this count."""
    by: list[UsageKey] = Field(default_factory=list)
    """A row for each value of these keys. With none, there is one row with the total."""


class CapPage(Params):
    partition: Name | None = None
    """Only this tenant's cap."""
    limit: Limit = 100
    after: Name | None = None
    """The last partition of the page before."""


class ShownCap(Params):
    limit: Annotated[Decimal, Field(ge=0, max_digits=1000)]
    unit: Literal["dollars", "tokens"]
    per: Literal["day", "month"]
    when_spent: Literal["fail", "wait"]


class OneCap(Params):
    partition: Name
    shown: ShownCap | None = None
    """The cap as you saw it, or null if you saw none. If that has changed, nothing is done, and the
    status is 409. Leave it out to act on whatever is there."""

    @property
    def is_guarded(self) -> bool:
        return "shown" in self.model_fields_set


class NewCap(OneCap):
    dollars: Annotated[Decimal, Field(ge=0, max_digits=30)] | None = None
    """A number, or a string that holds one. Give either this or `tokens`."""
    tokens: StrictInt | None = None
    per: Literal["day", "month"] = "month"
    """A calendar day or month in UTC."""
    when_spent: Literal["fail", "wait"] = "fail"
    """What a run does when it meets the cap."""


@endpoints("GET", "/api/usage")
async def sum_usage(ctx: RequestContext, params: Summing) -> list[UsageSum]:
    """The sums of the model calls that match. Dollars are strings, so that no digit is lost."""
    return await ctx.site.conversations.usage(**dict(params))


@endpoints("GET", "/api/caps")
async def list_caps(ctx: RequestContext, params: CapPage) -> list[Cap]:
    """Caps in the order of their tenants, each with what has been spent in its period."""
    if params.partition is None:
        return await ctx.site.caps.list(limit=params.limit, after=params.after)
    return [cap] if (cap := await ctx.site.caps.get(params.partition)) else []


@endpoints("POST", "/api/caps/set")
async def set_cap(ctx: RequestContext, params: NewCap) -> Cap:
    """Give a tenant a cap, in place of any that it has."""
    if (params.dollars is None) == (params.tokens is None):
        raise InvalidInput('a cap takes either "dollars" or "tokens"')
    terms = params.model_dump(exclude={"partition", "shown"})
    if params.is_guarded:
        await _change_as_shown(ctx, params, checked_terms(**terms))
    else:
        await ctx.site.caps.set(params.partition, **terms)
    if (cap := await ctx.site.caps.get(params.partition)) is None:
        raise NotFound(f'the cap of "{params.partition}" was set, but has been removed since')
    return cap


@endpoints("POST", "/api/caps/remove")
async def remove_cap(ctx: RequestContext, params: OneCap) -> None:
    """Remove a tenant's cap, so that its waiting runs go on."""
    if params.is_guarded:
        await _change_as_shown(ctx, params, None)
        had_one = params.shown is not None
    else:
        had_one = await ctx.site.caps.remove(params.partition)
    if not had_one:
        raise NotFound(f'"{params.partition}" has no cap')


async def _change_as_shown(
    ctx: RequestContext, params: OneCap, new: dict[str, object] | None
) -> None:
    tenant = params.partition
    shown = None if params.shown is None else CapTerms(**dict(params.shown))
    if await ctx.run(shown_caps.change(tenant, shown, new, ctx.database.notify)):
        return
    if (now := (await ctx.run(shown_caps.terms_of(tenant, "", 1))).get(tenant)) is None:
        raise NotAsShown(f'the cap of "{tenant}" has been removed')
    raise NotAsShown(
        f'"{tenant}" {"now" if shown else "already"} has a cap of {now.limit:,f} {now.unit} '
        f"a {now.per}, at which runs {now.when_spent}"
    )
