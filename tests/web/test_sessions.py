import asyncio

from stepwell import App
from stepwell.web import Token, dashboard
from stepwell.web.api import event_stream
from tests.web.test_conversations import stream, up_to

SECRET = "a-token-for-this-test"
HOST = {"host": "localhost"}


async def signed_in(serve, asgi=None):
    web = await serve(asgi, auth=Token(SECRET))
    web.headers.update(HOST)
    web.headers["cookie"] = await new_cookie(web)
    return web


async def new_cookie(web):
    answer = await web.post("/session", json={"token": SECRET}, headers={"cookie": ""})
    return answer.headers["set-cookie"].partition(";")[0]


async def test_signing_out_ends_that_session_on_every_server(serve, make_app):
    web = await signed_in(serve)
    copied, other = web.headers["cookie"], await new_cookie(web)
    async with make_app() as app:
        elsewhere = await signed_in(serve, dashboard(app, auth=Token(SECRET)))
        assert (await elsewhere.get("/jobs", headers={"cookie": copied})).is_success
        again = await web.post("/session", json={"token": SECRET})
        assert "set-cookie" not in again.headers
        assert (await web.delete("/session")).status_code == 204
        for server in (web, elsewhere):
            for cookie, status in ((copied, 401), (other, 200)):
                assert (await server.get("/jobs", headers={"cookie": cookie})).status_code == status


async def test_signing_out_ends_an_open_stream(serve, shop, monkeypatch):
    monkeypatch.setattr(event_stream, "SESSION_CHECK", 0)
    web, run = await signed_in(serve), await shop.agent.start("hello")
    async with stream(web, f"/api/conversations/{run.conversation_id}") as events:
        await up_to(events, "message")
        await web.delete("/session")
        await run.cancel()
        assert [event.event async for event in events] == []


async def test_a_role_that_cannot_end_a_session_says_so(serve, sql):
    sql("revoke insert on ended_sessions from current_user")
    answer = await (await signed_in(serve)).delete("/session")
    assert (answer.status_code, "copy of its cookie" in answer.text) == (503, True)
    assert "Max-Age=0" in answer.headers["set-cookie"]


async def test_signing_out_while_the_database_is_away_clears_the_cookie(serve, schema, proxy):
    web = await signed_in(serve, dashboard(App(proxy.url, schema=schema), auth=Token(SECRET)))
    proxy.refuse()
    answer = await web.delete("/session")
    assert (answer.status_code, "copy of its cookie" in answer.text) == (503, True)
    assert "Max-Age=0" in answer.headers["set-cookie"]


async def test_a_session_that_cannot_be_looked_up_admits_nobody(serve, sql):
    web = await signed_in(serve)
    sql("revoke select on ended_sessions from current_user")
    assert (await web.get("/api/jobs")).is_server_error


async def test_a_proxy_with_the_defaults_of_nginx_does_not_pass_for_this_machine(web):
    reader, writer = await asyncio.open_connection(web.base_url.host, web.base_url.port)
    writer.write(b"GET /api/jobs HTTP/1.0\r\nHost: 127.0.0.1:8700\r\nConnection: close\r\n\r\n")
    answer = await reader.read()
    writer.close()
    assert answer.startswith(b"HTTP/1.1 403")
