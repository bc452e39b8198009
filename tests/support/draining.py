"""Running the jobs of an app that is on the test's schema already, with no node."""

from stepwell.testing import drain as draining


async def drain(app, *, queues=None, scheduled=False, raise_errors=True):
    return await draining.drain(app, queues, scheduled, raise_errors, 1000)
