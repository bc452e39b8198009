"""Refusing a call to another host, and leaving a record that no `except` can take away.

The record is a file, so that the processes which a test starts can add to it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address, ip_network
from pathlib import Path

from stepwell.agents.models.model import ModelError

ADVICE = (
    "Put a scripted model in its place with agent.override(model=...), or allow the call with "
    "@pytest.mark.allow_remote_models or Sandbox(allow_remote_models=True)"
)

_VARIABLE = "STEPWELL_TEST_REFUSED_CALLS"
_LOOPBACK = (ip_network("127.0.0.0/8"), ip_network("::1/128"))

_records: list[str] = []
"""The file of each open sandbox. These are not read from the environment, which tests clear."""
_inherited = os.environ.get(_VARIABLE, "")


@contextmanager
def recording_in(path: str) -> Iterator[None]:
    """Refuse calls, here and in new processes. With an empty `path`, allow them instead."""
    _records.append(path)
    _pass_on()
    try:
        yield
    finally:
        del _records[max(at for at, each in enumerate(_records) if each == path)]
        _pass_on()


def are_on() -> bool:
    return bool(_record())


def require_loopback(model_name: str, host: str) -> None:
    """In a test, raise unless `host` is loopback. A name is never looked up to find that out."""
    if not (path := _record()) or _is_loopback(host):
        return
    call = f"the model {model_name!r} at {host!r}"
    # A process may outlive its test, and so the file's folder.
    with suppress(FileNotFoundError), Path(path).open("a", encoding="utf-8") as record:
        record.write(f"{call}\n")
    raise ModelError(
        f"a test may not call {call}, which is not on loopback. {ADVICE}",
        code="not_on_loopback",
        sent=False,
    )


def _record() -> str:
    return (_records[-1:] or [_inherited])[0]


def _pass_on() -> None:
    if path := _record():
        os.environ[_VARIABLE] = path
    else:
        os.environ.pop(_VARIABLE, None)


def _is_loopback(host: str) -> bool:
    try:
        return any(ip_address(host) in network for network in _LOOPBACK)
    except ValueError:
        return host.lower() == "localhost"
