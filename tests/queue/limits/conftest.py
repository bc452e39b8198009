import pytest

from stepwell.queue.db.connector import Connector
from stepwell.runtime.connections.pool import Pool
from tests.queue.limits.claimer import Claimer


@pytest.fixture
async def pool(app, url):
    opened = Pool(
        Connector(url), app._core.database.schema, 1, app._core.database.settings.deadline
    )
    yield opened
    await opened.close()


@pytest.fixture
def make_claimer(make_hand):
    return lambda *args, **options: Claimer(make_hand(), *args, **options)
