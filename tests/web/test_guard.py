import asyncio
import re
import time

import httpx
import pytest
from starlette.responses import RedirectResponse

from stepwell import App, ConfigError
from stepwell.web import Token, Viewer, api, assets, dashboard, pages, server
from stepwell.web.security import sessions

SECRET = "a-token-for-this-test"
PAUSE = "/api/queues/mail/pause"


def paths(endpoints):
    return [(each.method, re.sub(r"{\w+}", "1", each.path)) for each in endpoints]


def paused(sql):
    return sql.column("select name from queues where paused")


async def test_only_known_hosts_are_answered(serve):
    web = await serve(hosts=["ops.example.com", "*.shop.example"])
    for host, status in {
        "localhost:8700": 200,
        "[::1]:8700": 200,
        "OPS.example.com": 200,
        "eu.shop.example:443": 200,
        "shop.example": 400,
        "localhost.example.com": 400,
        "127.0.0.1.example.com": 400,
        "192.0.2.1": 400,
        "localhost/x": 400,
    }.items():
        assert (await web.get("/api/nodes", headers={"host": host})).status_code == status, host


async def test_another_site_can_change_nothing(web, sql):
    for headers in (
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": "http://127.0.0.1:1"},
    ):
        for method, path in paths(api.ALL):
            if method != "GET":
                refused = await web.request(method, path, headers=headers)
                assert (refused.status_code, "another site" in refused.text) == (403, True), path
    assert (await web.post(PAUSE, data={"a": "form"})).status_code == 415
    assert (await web.get(PAUSE)).status_code == 405
    assert paused(sql) == []

    own = {"origin": str(web.base_url).rstrip("/")}
    assert (await web.post(PAUSE, headers=own)).status_code == 204
    assert paused(sql) == ["mail"]


async def test_a_listed_origin_may_call_the_api(serve):
    web = await serve(origins=["https://app.example"])
    for origin, allowed in (("https://app.example", True), ("https://other.example", False)):
        headers = {"origin": origin, "sec-fetch-site": "cross-site"}
        answer = await web.post(PAUSE, headers=headers)
        assert answer.is_success == ("access-control-allow-origin" in answer.headers) == allowed


async def test_without_authentication_only_this_machine_is_served(app, web):
    assert (await web.get("/", headers={"x-forwarded-for": "192.0.2.1"})).status_code == 403
    # No socket is opened: the address is only what the app is told of its client.
    told = httpx.ASGITransport(dashboard(app, auth="loopback"), client=("192.0.2.1", 1))
    async with httpx.AsyncClient(transport=told, base_url="http://localhost") as client:
        assert (await client.get("/api/jobs")).status_code == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.com"])
def test_no_other_address_is_listened_on_without_authentication(host, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it would listen"))
    with pytest.raises(ConfigError, match="not a loopback address"):
        server.listen(host, 0, "loopback")


def test_who_may_come_in_must_be_chosen():
    with pytest.raises(TypeError, match="auth"):
        dashboard(App())
    for settings, complaint in [
        ({"auth": None}, "choose who"),
        ({"auth": SECRET}, "choose who"),
        ({"auth": "loopback", "hosts": ["*"]}, "needs authentication"),
        ({"auth": "loopback", "hosts": ["https://a.example"]}, "not a host"),
        ({"auth": "loopback", "origins": ["*"]}, "not an origin"),
        ({"auth": "loopback", "trace_url": "javascript:{trace_id}"}, "trace URL"),
    ]:
        with pytest.raises(ConfigError, match=complaint) as refusal:
            dashboard(App(), **settings)
        assert SECRET not in str(refusal.value)
    with pytest.raises(ConfigError, match="at least 16"):
        Token("")


async def test_a_token_guards_every_page_and_call(serve):
    web = await serve(auth=Token(SECRET))
    for method, path in paths([*api.ALL, *pages.ALL]):
        for headers in ({}, {"authorization": "Bearer wrong"}):
            assert (await web.request(method, path, headers=headers)).status_code == 401, path
    assert (await web.get("/api/jobs", headers={"authorization": f"Bearer {SECRET}"})).is_success


async def test_a_session_holds_no_secret_and_expires(serve, monkeypatch):
    web = await serve(auth=Token(SECRET))
    assert (await web.post("/session", json={"token": "wrong é"})).status_code == 401
    cookie = (await web.post("/session", json={"token": SECRET})).headers["set-cookie"]
    assert ("HttpOnly" in cookie, SECRET in cookie) == (True, False)
    assert (await web.get("/jobs")).is_success

    [name] = web.cookies
    signature = web.cookies[name].rpartition(".")[2]
    await web.delete("/session")
    monkeypatch.setattr(sessions, "SESSION_SECONDS", -1)
    expired = (await web.post("/session", json={"token": SECRET})).cookies[name]
    for session in (
        "",
        expired,
        f"other.{int(time.time()) + 10**6}.{signature}",
    ):
        answer = await web.get("/jobs", headers={"cookie": f"{name}={session}"})
        assert (answer.status_code, "Sign in" in answer.text) == (401, True)


async def test_dashboards_on_two_ports_keep_a_session_each(serve):
    web, other = await serve(auth=Token(SECRET)), await serve(auth=Token(SECRET[::-1]))
    await web.post("/session", json={"token": SECRET})
    await web.post(other.base_url.join("/session"), json={"token": SECRET[::-1]})
    for each in (web, other):
        assert "Sign out" in (await web.get(each.base_url)).text


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_hook_decides(serve, is_async):
    answers = {
        "yes": True,
        "no": False,
        "nothing": None,
        "truthy": "yes",
        "guest": Viewer(read_only=True),
        "away": RedirectResponse("/login"),
    }

    def hook(request):
        return answers[request.headers["x-user"]]

    async def async_hook(request):
        return hook(request)

    web = await serve(auth=async_hook if is_async else hook)
    for method, path, expected in [
        ("GET", "/jobs", [200, 403, 403, 403, 200, 307]),
        ("POST", PAUSE, [204, 403, 403, 403, 403, 307]),
    ]:
        given = [await web.request(method, path, headers={"x-user": user}) for user in answers]
        assert [answer.status_code for answer in given] == expected


async def test_read_only_refuses_every_change_and_offers_none(serve, shop):
    job = await shop.send.enqueue()
    run = await shop.agent.start("hello")
    web = await serve(read_only=True)
    for method, path in paths(api.ALL):
        if method != "GET":
            answer = await web.request(method, path)
            assert answer.json() == {"error": "this dashboard is read-only"}, path
    for path in ("/", "/jobs", f"/jobs/{job.id}", f"/conversations/{run.conversation_id}"):
        page = await web.get(path)
        assert page.is_success
        assert not re.search('action="/api', page.text), path


@pytest.mark.parametrize(
    "rest",
    [
        b"content-length: 1000000000\r\n\r\n",
        b"transfer-encoding: chunked\r\n\r\n801\r\n" + b" " * 0x801 + b"\r\n",
    ],
    ids=["declared", "chunked"],
)
async def test_a_large_body_is_refused_before_it_ends(serve, sql, rest):
    web = await serve(max_body=2048)
    reader, writer = await asyncio.open_connection(web.base_url.host, web.base_url.port)
    writer.write(f"POST {PAUSE} HTTP/1.1\r\nhost: localhost\r\n".encode() + rest)
    answer = await reader.read()
    writer.close()
    assert answer.startswith(b"HTTP/1.1 413")
    assert paused(sql) == []
    assert (await web.post(PAUSE, content=b"{}".ljust(2048))).is_success


async def test_every_answer_carries_the_policy(web):
    for path in ("/", "/api/jobs", f"{assets.PATH}/live.js", "/absent", "/jobs/x"):
        headers = (await web.get(path)).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff"
        assert (headers["cache-control"] == "no-store") == ("static" not in path)
