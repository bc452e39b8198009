"""A cluster that processes share, and that runs for as long as any of them uses it."""

import atexit
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from stepwell.runtime.embedded.cluster import Cluster, explaining_failure
from stepwell.runtime.embedded.lifetime.layout import Layout
from stepwell.runtime.embedded.lifetime.share import ServerShare

DEFAULT_DIRECTORY = Path(".stepwell")


class EmbeddedServer:
    """The shared server whose data is in one folder. Constructing this object starts nothing."""

    def __init__(self, directory: Path = DEFAULT_DIRECTORY) -> None:
        self._cluster = Cluster(directory)
        self.directory = self._cluster.directory
        self.url = self._cluster.url
        self._layout = Layout(self.directory)
        self._share: ServerShare | None = None
        self._mutexes: dict[int, threading.RLock] = {}

    @staticmethod
    def exists(directory: Path = DEFAULT_DIRECTORY) -> bool:
        """Whether the folder already has data."""
        with explaining_failure(directory):
            return Layout(Path(directory)).version_file.exists()

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator[Self]:
        """A started server whose data is removed when its last user is gone."""
        directory = Path(tempfile.mkdtemp(prefix="stepwell-"))
        directory.chmod(0o711)  # Under root, the server runs as another user.
        Layout(directory).temporary_marker.touch()
        with cls(directory) as server:
            yield server

    def start(self) -> str:
        """Create, start or join the server, and return its URL once it accepts connections."""
        with self._mutex, explaining_failure(self.directory):
            joining = self._share is None
            if self._share is None:
                self._make_directory()
                self._share = ServerShare(self._layout)
                # Registering also keeps the share alive if the caller keeps only the URL.
                atexit.register(self.close)
            try:
                with self._share.starting():
                    return self._cluster.start()
            except BaseException:
                if joining:
                    self.close()
                raise

    def close(self) -> None:
        """Give up this share of the server. The server stops if no other share is left."""
        with self._mutex:
            share, self._share = self._share, None
            if share is not None:
                atexit.unregister(self.close)
                share.give_up()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _mutex(self) -> threading.RLock:
        # One for each process, since a fork may come while another thread holds the parent's.
        return self._mutexes.setdefault(os.getpid(), threading.RLock())

    def _make_directory(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        if not (ignore := self.directory / ".gitignore").exists():
            ignore.write_text("*\n")
