"""Stepwell's pytest plugin.

Every run of pytest loads this plugin, so it is outside the package and fixtures import lazily.
"""

from __future__ import annotations

import os
import pkgutil
import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from stepwell.runtime.app import App
    from stepwell.testing.sandbox import Sandbox
    from stepwell.testing.schemas import Schemas

URL_VARIABLE = "STEPWELL_TEST_URL"
_MARKER = "allow_remote_models"
_DJANGOS_APP = "stepwell.django.project"
_SANDBOX: pytest.StashKey[Sandbox] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    server = "the PostgreSQL database for stepwell's fixtures; a temporary server by default"
    parser.getgroup("stepwell").addoption("--stepwell-url", metavar="URL", help=server)
    parser.addini("stepwell_url", server)
    parser.addini("stepwell_app", "the App that the stepwell fixture tests, as MODULE:APP")


def pytest_configure(config: pytest.Config) -> None:
    meaning = "let a test with the stepwell fixture call models that are not on loopback"
    config.addinivalue_line("markers", f"{_MARKER}: {meaning}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    if _DJANGOS_APP in sys.modules:  # By now pytest-django has set Django up.
        session.config.pluginmanager.import_plugin("pytest_stepwell.django")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Has a refused model call fail the test itself, and not only its teardown."""
    __tracebackhide__ = True
    if (sandbox := item.stash.get(_SANDBOX, None)) is None:
        return (yield)
    try:
        yield
    except (Exception, pytest.fail.Exception) as failure:
        sandbox._guard.report(failure)
        raise
    sandbox._guard.report()


@pytest.fixture
def stepwell(
    stepwell_app: App, _stepwell_schemas: Schemas, request: pytest.FixtureRequest
) -> Iterator[Sandbox]:
    """Points the app at a schema of this test's own, and runs and inspects its jobs."""
    from stepwell.runtime.app import App
    from stepwell.testing.sandbox import Sandbox

    if not isinstance(stepwell_app, App):
        kind = type(stepwell_app).__name__
        pytest.fail(f"stepwell_app must be a stepwell App, not {kind}", pytrace=False)
    url, is_allowed = _stepwell_schemas.url, allows_remote_models(request)
    with (
        _stepwell_schemas.temporary() as schema,
        Sandbox(stepwell_app, url, schema, allow_remote_models=is_allowed) as sandbox,
    ):
        yield from offering(sandbox, request)


def allows_remote_models(request: pytest.FixtureRequest) -> bool:
    return request.node.get_closest_marker(_MARKER) is not None


def offering(sandbox: Sandbox, request: pytest.FixtureRequest) -> Iterator[Sandbox]:
    request.node.stash[_SANDBOX] = sandbox
    yield sandbox
    del request.node.stash[_SANDBOX]


@pytest.fixture
def stepwell_app(pytestconfig: pytest.Config) -> object:
    """The App under test: the one that the ini option names, unless you override this."""
    target = pytestconfig.getini("stepwell_app")
    if not target and _DJANGOS_APP in sys.modules:
        target = f"{_DJANGOS_APP}:app"
    module, _, name = target.partition(":")
    if not (module and name):
        pytest.fail(
            "name your App: set stepwell_app = MODULE:APP in pytest's configuration, "
            "or override the stepwell_app fixture",
            pytrace=False,
        )
    try:
        return pkgutil.resolve_name(target)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
    pytest.fail(
        f'stepwell_app: there is no module "{module}": install it, or set pytest\'s pythonpath',
        pytrace=False,
    )


@pytest.fixture(scope="session")
def stepwell_url(pytestconfig: pytest.Config) -> Iterator[str]:
    """The URL of the database that holds the tests' schemas. It is never DATABASE_URL."""
    from stepwell.testing.schemas import temporary_server

    option, ini = pytestconfig.getoption("stepwell_url"), pytestconfig.getini("stepwell_url")
    if url := option or os.environ.get(URL_VARIABLE) or ini:
        yield url
    else:
        with temporary_server() as url:
            yield url


@pytest.fixture(scope="session")
def _stepwell_schemas(stepwell_url: str) -> Iterator[Schemas]:
    from stepwell.testing.schemas import Schemas

    schemas = Schemas(stepwell_url)
    yield schemas
    schemas.close()
