from contextlib import closing

import pytest

from tests.pydantic_ai.models.clouds import Cloud


@pytest.fixture
def cloud():
    with closing(Cloud()) as cloud:
        yield cloud
    assert cloud.answers == []
