"""A context reaches steps as it was given, and is compared as a value of today's type."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, TypeAdapter

from stepwell import InvalidInput
from stepwell.agents import Agent, Context, Conversations, Finish
from stepwell.agents.definition.context_type import ContextType
from stepwell.queue.jobs.arguments import read_back
from stepwell.queue.jobs.values.parts import same
from stepwell.testing import ScriptedModel
from tests.agents.scripts import echo


class Tenant(BaseModel):
    id: int = Field(alias="tenantId")
    roles: set[str] = set()
    credit: Decimal = Decimal(0)
    locale: str = "en"


class Visit(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    at: datetime | None = None


@dataclass
class User:
    name: str = field(compare=False)


class Cents(BaseModel):
    amount: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Hidden(BaseModel):
    user: str = Field("", exclude=True)


class Login(BaseModel):
    token: SecretStr


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Tenant, Tenant(tenantId=1, locale="en")),
        (Visit, Visit(at=datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Paris")))),
        (list[Tenant], [Tenant(tenantId=1), Tenant(tenantId=2, roles={"a", "b"})]),
        (dict[str, Tenant], {"a:b": Tenant(tenantId=1)}),
        (Tenant | None, None),
        (tuple[int, str], (1, "\0")),
    ],
)
def test_a_context_is_read_back_as_it_was_given(kind, value):
    contexts = ContextType("shop", kind)
    stored = contexts.write(value)
    assert same(contexts.read(stored), value)
    assert read_back(TypeAdapter(kind), stored) == value  # As the previous release reads it.


def test_a_validator_runs_once():
    contexts = ContextType("shop", Cents)
    assert contexts.read(contexts.write({"amount": 5})).amount == 500


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (Cents, Cents(amount=5), "another value"),
        (Hidden, Hidden(user="ann"), "another value"),
        (dict[str, Any], {"id": uuid4()}, "another value"),
        (Login, Login(token="hunter2"), "asterisks"),
        (Login, {"token": "hunter2"}, "asterisks"),
        (SecretStr, "hunter2", "asterisks"),
    ],
)
def test_a_context_that_would_change_is_refused(kind, value, cause):
    with pytest.raises(InvalidInput, match=f"^shop: .*context.*{cause}") as refusal:
        ContextType("shop", kind).write(value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "stored", "given", "equal"),
    [
        (Tenant, {"id": 1}, Tenant(tenantId=1, locale="en"), True),
        (Tenant, {"tenantId": 1, "removed": 2}, Tenant(tenantId=1), True),
        (Tenant, {"id": 1, "roles": ["b", "a"]}, Tenant(tenantId=1, roles={"a", "b"}), True),
        (Tenant, {"id": 1, "credit": "1.50"}, Tenant(tenantId=1, credit=1.5), True),
        (dict, {"limit": 1}, {"limit": 1.0}, True),
        (Tenant, {"id": 1}, Tenant(tenantId=1, locale="fr"), False),
        (Tenant, {"name": "it no longer fits"}, Tenant(tenantId=1), False),
        (list[int], [1, 2], [2, 1], False),
        (User, {"name": "ann"}, User("bob"), False),
    ],
)
def test_contexts_are_compared_as_values(kind, stored, given, equal):
    contexts = ContextType("shop", kind)
    assert contexts.are_equal(json.dumps(stored), contexts.write(given)) is equal


async def test_an_old_conversation_goes_on_with_the_context_that_it_was_given(app, make_app):
    class Later(Tenant):
        locale: str = "fr"
        plan: str = "free"

    old = Agent(make_app(), "shop", model=ScriptedModel(echo), context=Tenant)
    new = Agent(app, "shop", model=ScriptedModel(echo), context=Later)

    @new.step(on="message")
    async def tell(ctx: Context[Later]) -> Finish:
        return Finish(f"{ctx.context.locale} {ctx.context.plan} {ctx.context.model_fields_set}")

    await old.start("One", context=Tenant(tenantId=1), conversation_id="c")
    run = await new.start("Two", context=Later(tenantId=1, locale="en"), conversation_id="c")
    with pytest.raises(InvalidInput, match="'c' exists, with another context"):
        await new.start("Three", context=Later(tenantId=2, locale="en"), conversation_id="c")
    async with app.running():
        assert (await run.result(30)).output == "en free {'id'}"
    shown = (await Conversations(app).get("c")).context
    assert shown == {"id": 1, "roles": [], "credit": "0", "locale": "en"}
