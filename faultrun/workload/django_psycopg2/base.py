"""A second copy of Django's own backend, imported while psycopg 3 seems to be missing.

Django takes psycopg2 only then. Import this before any thread starts.
"""

import importlib
import sys
from typing import Any
from unittest.mock import patch

# What the two copies share is imported first, since `patch.dict` forgets the modules that it sees.
import psycopg2.extras  # noqa: F401
from django.db import backends
from django.db.backends.postgresql import base as usual


def _import_again() -> Any:
    with patch.dict(sys.modules, psycopg=None), patch.object(backends, "postgresql"):
        for name in [name for name in sys.modules if name.startswith(usual.__package__)]:
            del sys.modules[name]
        return importlib.import_module(usual.__name__)


DatabaseWrapper = _import_again().DatabaseWrapper
