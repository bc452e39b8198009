"""Fixtures that take the place of the plugin's own in a project that has `stepwell.django`."""

from collections.abc import Iterator

import pytest

from pytest_stepwell import allows_remote_models, offering
from stepwell.django import app, testing
from stepwell.testing import Sandbox


@pytest.fixture
def stepwell(stepwell_app: object, request: pytest.FixtureRequest) -> Iterator[Sandbox]:
    """Runs and inspects the jobs in Django's test database. The test needs the mark django_db."""
    if stepwell_app is not app:
        yield request.getfixturevalue("stepwell")
        return
    for name in ("db", "transactional_db"):  # The test may list them after this fixture.
        if name in request.fixturenames:
            request.getfixturevalue(name)
    with testing.sandbox(allow_remote_models=allows_remote_models(request)) as sandbox:
        yield from offering(sandbox, request)
