"""A PostgreSQL server that a test may restart and crash."""

import asyncio
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepwell.runtime.embedded import Cluster
from stepwell.runtime.embedded.lifetime.layout import Layout
from stepwell.runtime.embedded.lifetime.share import ServerShare


@contextmanager
def private_cluster(**settings: object) -> Iterator[Cluster]:
    """A started cluster that is removed afterwards, even if the test run is killed."""
    directory = Path(tempfile.mkdtemp(prefix="stepwell-test-", dir=_memory())).resolve()
    directory.chmod(0o711)
    layout = Layout(directory)
    layout.temporary_marker.touch()
    cluster = Cluster(directory, settings)
    share = ServerShare(layout)
    try:
        with share.starting():
            cluster.start()
        yield cluster
    finally:
        cluster.stop("immediate")
        share.give_up()


def _memory() -> Path | None:
    """A database is hundreds of files, which are made much faster in memory than on a disk."""
    folder = Path("/dev/shm")
    return folder if folder.is_dir() and shutil.disk_usage(folder).free > 8 * 2**30 else None


async def stop_under_clients(cluster: Cluster, mode="fast") -> None:
    """The loop must run on: before version 18, the server waits for a half-opened connection."""
    await asyncio.to_thread(cluster.stop, mode)
