"""Cancelling a statement of psycopg2, through the libpq that it is linked to.

Its own `cancel()` holds the GIL until the server answers. On a silent network that would stop the
whole process, the heartbeat included.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_void_p
from typing import Any


def request(driver: Any) -> Callable[[], None]:
    """Return a blocking call, to be made once, which no longer touches the connection."""
    libpq = ctypes.CDLL(sys.modules["psycopg2._psycopg"].__file__)
    # Only this call keeps the GIL, so that no other thread begins to close the connection.
    copy_key = ctypes.PYFUNCTYPE(c_void_p, c_void_p)(("PQgetCancel", libpq))
    cancel = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_int)(("PQcancel", libpq))
    free = ctypes.CFUNCTYPE(None, c_void_p)(("PQfreeCancel", libpq))
    key = copy_key(driver.pgconn_ptr)

    def send() -> None:
        message = ctypes.create_string_buffer(256)
        cancel(key, message, len(message))
        free(key)

    return send
