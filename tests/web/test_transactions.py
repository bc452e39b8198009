"""Whose transactions hold vacuum back."""

import html

import pytest

from stepwell import App
from stepwell.queue.storage import transactions
from stepwell.queue.storage.query_text import LONGEST, without_values
from stepwell.web import dashboard


def test_a_query_is_shown_without_its_values():
    for query, shape in {
        "alter role ann\n  password 'it''s'": "alter role ann password ?",
        'select "a\'b", t1.c2 from t1 where n in ($1, 4111.5)': (
            'select "a\'b", t1.c2 from t1 where n in ($1, ?)'
        ),
        "select 1 /* ann's */, 'x' -- bob's\n, 'y'": "select ? , ? , ?",
        "do $é1$ $$ 'x $é1$; select a$b$, $$y$$": "do ?; select a$b$, ?",
        "update t set a = 'cut by the ser": "update t set a = ?",
        "select $$cut by the ser": "select ?",
        r"select E'a\' secret', 'b'": "select E?…",
        "select /* a /* b */ secret */ 1": "select …",
        "begin; SET app.key TO secret": "begin; SET app.key TO ?",
        'alter role ann set app.key = "se;cret"': "alter role ann set app.key = ?",
        "x" * 1000: "x" * LONGEST + "…",
    }.items():
        assert without_values(query) == shape


@pytest.mark.superuser
async def test_a_transaction_is_named_as_far_as_the_role_may_see(
    web, serve, sql, url, schema, monkeypatch
):
    monkeypatch.setattr(transactions, "LEAST_SECONDS", 0)
    monkeypatch.setattr(transactions, "MOST", 1000)  # Other tests write to this server too.

    async def seen_by(client):
        found = (await client.get("/api/transactions")).json()["oldest"]
        [own] = [each for each in found if each["pid"] == conn.info.backend_pid]
        return own, html.unescape((await client.get("/storage")).text)

    async with App(url.replace("user=postgres", "user=tenant"), schema=schema) as ordinary:
        restricted = await serve(dashboard(ordinary, auth="loopback"))
        with sql.connect() as conn:
            conn.execute("set application_name = 'billing'")
            conn.execute("create role reporter password 'hunter2'")
            (whole, page), (part, restricted_page) = await seen_by(web), await seen_by(restricted)
            conn.rollback()
    for each in (whole, part):
        assert (each["user"], each["application"]) == ("postgres", "billing")
    assert whole["query"] == "create role reporter password ?"
    assert (whole["query"] in page, whole["address"] in page, "hunter2" in page) == (1, 1, 0)
    assert (part["visible"], part["address"], part["query"]) == (False, None, None)
    assert "may not see this one's address, age or query" in restricted_page
