"""Keeps a Restate server, with a data folder of its own, until this process's input closes."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

LOOPBACK = "127.0.0.1"
START_SECONDS = 60


def settings(folder: str, ingress: int, admin: int, fabric: int) -> dict[str, str]:
    """The server's whole environment. The rest is its defaults, which fsync its log."""
    return {
        "RESTATE_BASE_DIR": folder,
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_IP": LOOPBACK,
        "RESTATE_ADVERTISED_HOST": LOOPBACK,
        "RESTATE_BIND_PORT": str(fabric),
        "RESTATE_INGRESS__BIND_PORT": str(ingress),
        "RESTATE_ADMIN__BIND_PORT": str(admin),
        "RESTATE_LOG_FILTER": "warn",
        # The default of 24 is meant to be spread over a cluster, and is slower on a few cores.
        "RESTATE_DEFAULT_NUM_PARTITIONS": "1",
    }


@contextmanager
def running(program: str, ports: list[int]) -> Iterator[None]:
    with TemporaryDirectory(prefix="stepwell-benchmarks-") as folder:
        log = Path(folder) / "server.log"
        with log.open("w") as output:
            server = subprocess.Popen(
                [program, "--no-logo"],
                cwd=folder,
                env=settings(folder, *ports),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not listens_on(server, ports):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Restate did not start: {log.read_text()[-1000:]}")
                time.sleep(0.05)
            yield
        finally:
            server.kill()
            server.wait()


def listens_on(server: subprocess.Popen[bytes], ports: list[int]) -> bool:
    sockets = psutil.Process(server.pid).net_connections("tcp")
    addresses = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    if exposed := [address for address in addresses if address.ip != LOOPBACK]:
        raise RuntimeError(f"Restate listens beyond loopback: {exposed}")
    return {address.port for address in addresses} >= set(ports)


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # So that the server is ended.
    with running(sys.argv[1], list(map(int, sys.argv[2:]))):
        print(sys.argv[2], flush=True)
        sys.stdin.read()
