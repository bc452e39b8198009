"""The suite starts hundreds of processes, so it keeps bytecode even where that is turned off.

This runs before `conftest.py`, whose imports would otherwise be compiled on every run.
"""

import os
import sys
from pathlib import Path

if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
    folder = str(Path(__file__).parents[1] / ".pytest_cache" / "bytecode")
    os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix = folder
    sys.dont_write_bytecode = False
