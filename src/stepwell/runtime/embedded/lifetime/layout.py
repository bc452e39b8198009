"""Where a cluster's files are."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path


class Layout:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # The server's account owns this folder. It is a link if that account cannot reach
        # `directory`.
        self.home = directory / "postgres"
        self.data = self.home / "data"
        self.version_file = self.data / "PG_VERSION"
        self.log = directory / "postgres.log"
        self.temporary_marker = directory / "temporary"

        # Every user holds this lock in shared mode, and the process that stops the server holds it
        # exclusively. It is always taken before the other locks.
        self.users_lock = directory / "users.lock"
        self.start_lock = directory / "start.lock"
        self.keeper_lock = directory / "keeper.lock"
        self.server_lock = directory / "server.lock"

        # The socket is not under TMPDIR: its path is limited to about 100 bytes, and all users must
        # agree on it.
        digest = hashlib.sha256(bytes(directory)).hexdigest()[:16]
        self.socket_folder = Path(f"/tmp/stepwell-{os.geteuid()}-{digest}")

    def tidy(self) -> None:
        """Remove what a stopped server no longer needs: everything, if it was temporary."""
        with suppress(OSError):
            self.socket_folder.rmdir()
        if self.temporary_marker.exists():
            self.remove()

    def remove(self) -> None:
        for folder in (self.socket_folder, self.home.resolve(), self.directory):
            shutil.rmtree(folder, ignore_errors=True)
