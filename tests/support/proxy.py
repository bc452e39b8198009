"""A loopback TCP proxy in front of the test server, for the faults of a network."""

import socket
import threading
from contextlib import suppress

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo


class Trap:
    """Springs once, on the first request that contains all of `marks`."""

    def __init__(self, marks, holds_request):
        self.marks = [mark.encode() for mark in marks]
        self.holds_request = holds_request
        self.sprung = False
        self.answered = False
        """The server has dealt with the request."""
        self._released = threading.Event()

    def deliver(self):
        self._released.set()


class Stall:
    """Silences the link that has sent `after`, at its next request with `at`."""

    def __init__(self, after, at, arrives):
        self.after, self.at = after.encode(), at.encode()
        self.arrives = arrives
        self.sprung = False


class Link:
    """One client's connection, and the proxy's own to the server."""

    def __init__(self, proxy, client, server):
        self.sent = bytearray()
        self.received = bytearray()
        self.silent = False
        self._proxy = proxy
        self._client = client
        self._server = server
        self._trap = None
        self._threads = [
            threading.Thread(target=self._pump, args=way, daemon=True)
            for way in ((client, self._on_request), (server, self._on_reply))
        ]

    def start(self):
        for thread in self._threads:
            thread.start()

    def drop(self):
        """A request that is being held stays on its way."""
        _shut(self._client)
        if self._trap is None or self._trap.answered:
            _shut(self._server)

    def close(self):
        _shut(self._client)
        _shut(self._server)
        for thread in self._threads:
            thread.join()
        self._client.close()
        self._server.close()

    def _pump(self, source, forward):
        with suppress(OSError):
            while data := source.recv(2**16):
                if not self.silent:
                    forward(data)
        if not self.silent and self._trap is None:
            self.drop()

    def _on_request(self, data):
        stall = self._proxy._stall_for(self.sent, data)
        self.sent += data
        if stall is not None:
            self.silent = stall.sprung = True
            if not stall.arrives:
                return
        trap = self._trap = self._trap or self._proxy._trap_for(data)
        if trap is not None and trap.holds_request:
            _shut(self._client)
            trap._released.wait()
        self._server.sendall(data)

    def _on_reply(self, data):
        if self._trap is None:
            self._client.sendall(data)
            self.received += data
        elif data[-6:-1] == b"Z\0\0\0\5":  # ReadyForQuery
            self._trap.answered = True
            self.drop()


class Proxy:
    """Connect to `url` instead of the server."""

    def __init__(self, url):
        target = conninfo_to_dict(url)
        self._target = f"{target['host']}/.s.PGSQL.{target['port']}"
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        port = self._listener.getsockname()[1]
        self.url = make_conninfo(
            url, host="127.0.0.1", port=port, sslmode="disable", gssencmode="disable"
        )
        self.links = []
        self._traps = []
        self._stalls = []
        self._lock = threading.Lock()
        self._silent = self._refusing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def drop_connections(self):
        for link in list(self.links):
            link.drop()

    def refuse(self):
        """Drop every connection, and each new one until `resume`."""
        with self._lock:
            self._refusing = True
            self.drop_connections()

    def go_silent(self):
        """Lose all packets and close nothing, for every connection opened before `resume`."""
        with self._lock:
            self._silent = True
            for link in self.links:
                link.silent = True

    def resume(self):
        self._silent = self._refusing = False

    def swallow_reply(self, *marks):
        """Let the server run the next request with these marks, then drop the client unanswered."""
        return self._set(Trap(marks, holds_request=False))

    def hold_request(self, *marks):
        """Drop the client at the next request with these marks, and keep that until `deliver`."""
        return self._set(Trap(marks, holds_request=True))

    def stall(self, *, after, at, arrives=False):
        """Leave one client unanswered. The server gets its request only if it `arrives`."""
        self._stalls.append(stall := Stall(after, at, arrives))
        return stall

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for trap in self._traps:
            trap.deliver()
        for link in self.links:
            link.close()

    def _set(self, trap):
        self._traps.append(trap)
        return trap

    def _trap_for(self, request):
        with self._lock:
            for trap in self._traps:
                if not trap.sprung and all(mark in request for mark in trap.marks):
                    trap.sprung = True
                    return trap
        return None

    def _stall_for(self, earlier, request):
        for stall in self._stalls:
            if not stall.sprung and stall.at in request and stall.after in earlier:
                return stall
        return None

    def _accept(self):
        with suppress(OSError):
            while True:
                self._connect(self._listener.accept()[0])

    def _connect(self, client):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = socket.socket(socket.AF_UNIX)
        with self._lock:
            if self._refusing or server.connect_ex(self._target):
                client.close()
                server.close()
                return
            link = Link(self, client, server)
            link.silent = self._silent
            self.links.append(link)
            link.start()


def _shut(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(url):
    with Proxy(url) as proxy:
        yield proxy
