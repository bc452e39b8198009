import pytest

from stepwell.testing import Sandbox
from tests.runtime.isolation import isolated_app
from tests.support.board import Board


@pytest.fixture
def sandbox(url, schema):
    with Sandbox(isolated_app.app, url, schema) as sandbox:
        yield sandbox


@pytest.fixture
def app(sandbox):
    return sandbox.app


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


@pytest.fixture
def run(app):
    async def run(job):
        return await app.jobs.wait((await app.enqueue(job)).id, timeout=60)

    return run
