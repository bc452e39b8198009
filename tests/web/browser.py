"""Debian's chromium, which talks to nothing but the loopback server that a test has started."""

# The full browser also draws its own toolbar for each test, which costs more than most tests do.
CHROMIUM = "/usr/bin/chromium-headless-shell"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-domain-reliability",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SECRET = "a-token-for-this-test"


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def confirm(page, name):
    await button(page.get_by_role("dialog"), name).click()


async def refreshed(page):
    """Waits until the page has taken in a refresh that began after this call."""
    once = "new Promise((done) => document.addEventListener('refreshed', done, {once: true}))"
    for _ in range(2):
        await page.evaluate(once)
