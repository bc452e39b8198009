"""File locks. A lock belongs to the open file, so a child that inherits the file holds it too."""

import fcntl
import os
from io import FileIO
from pathlib import Path


def open_lock(path: Path) -> FileIO:
    return FileIO(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+")


def try_lock(file: FileIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(file: FileIO) -> bool:
    if not try_lock(file):
        return True
    fcntl.flock(file, fcntl.LOCK_UN)
    return False
