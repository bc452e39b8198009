import sys
from pathlib import Path

MYPY = [sys.executable, "-m", "mypy", "--strict", f"--config-file={Path(__file__).parent}/mypy.ini"]
"""The command that checks a user's program."""
