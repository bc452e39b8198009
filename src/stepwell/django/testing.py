"""Django's test classes with a `Sandbox`, which runs and inspects jobs in the test database."""

from collections.abc import Iterator
from contextlib import contextmanager

from django import test
from django.db import connections

from stepwell.django import conf, runs_of_tests
from stepwell.django.project import app, database
from stepwell.runtime.concurrency.django_lending import lending
from stepwell.testing import Sandbox

__all__ = ["SandboxMixin", "TestCase", "TransactionTestCase", "sandbox"]


@contextmanager
def sandbox(*, allow_remote_models: bool = False) -> Iterator[Sandbox]:
    """Open a `Sandbox` on the test database, inside a test that may use it.

    In a `TestCase`, workers use the test's own connections, and so see its uncommitted rows.
    """
    wrapped = [each for each in connections.all(True) if runs_of_tests.wraps_test(each)]
    opened = Sandbox(app, database, conf.schema(), allow_remote_models=allow_remote_models)
    with lending(wrapped), opened:
        yield opened


class SandboxMixin:
    """Gives each test `self.stepwell`. List it before the test class that it is mixed into."""

    stepwell: Sandbox
    allow_remote_models = False
    """Whether the tests may call a model that is not on loopback."""

    def _callSetUp(self) -> None:
        # Unlike `setUp`, this runs even if a subclass's `setUp` does not call its parent's.
        opening = sandbox(allow_remote_models=self.allow_remote_models)
        self.stepwell = self.enterContext(opening)  # type: ignore[attr-defined]
        super()._callSetUp()  # type: ignore[misc]


class TestCase(SandboxMixin, test.TestCase):
    """Jobs are enqueued and run inside the transaction that wraps each test."""


class TransactionTestCase(SandboxMixin, test.TransactionTestCase):
    """Jobs commit as they do in production, and are deleted after each test."""
