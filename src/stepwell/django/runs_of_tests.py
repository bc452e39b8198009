"""Telling what a test runner is doing. Neither Django nor pytest-django has a public way to ask."""

import os
import sys
from typing import Any

_DJANGOS_PROGRAMS = ("manage.py", "django-admin", "django/__main__.py")

_have_begun = False


def have_begun() -> bool:
    """Whether this process has begun to look for tests.

    It stays true when they end, since their threads and exit handlers may still enqueue.
    """
    global _have_begun
    _have_begun = _have_begun or _are_running()
    return _have_begun


def _are_running() -> bool:
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    main = getattr(sys.modules.get("__main__"), "__spec__", None)  # pdb removes it.
    return (
        hasattr(state, "saved_data")
        # A test's child processes inherit the variable, but do not import pytest.
        or ("PYTEST_VERSION" in os.environ and "_pytest.config" in sys.modules)
        or "pytest_django.plugin" in sys.modules
        or (sys.argv[1:2] == ["test"] and sys.argv[0].endswith(_DJANGOS_PROGRAMS))
        or getattr(main, "name", None) == "unittest.__main__"
    )


def wraps_test(connection: Any) -> bool:
    """Whether the connection is in the transaction that a `TestCase` rolls back."""
    return any(block._from_testcase for block in connection.atomic_blocks[:1])


def require_access(connection: Any) -> None:
    """Raise the test runner's own error if the current test may not use this database."""
    if type(connection.connect).__name__ == "_DatabaseFailure":
        connection.connect()
    if getattr(connection.ensure_connection, "__name__", None) == "_blocking_wrapper":
        connection.ensure_connection()
