import pytest

from stepwell.testing import Sandbox
from tests.agents.end_step.shop import TABLE


@pytest.fixture(autouse=True)
def _table(sql):
    sql(TABLE)


@pytest.fixture
def drain(app, url, schema):
    """Runs the app's jobs in a sandbox, one at a time."""

    async def drain(*queues, **options):
        with Sandbox(app, url, schema) as sandbox:
            return await sandbox.drain(queues or None, **options)

    return drain
