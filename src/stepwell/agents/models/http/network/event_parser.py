"""Parses server-sent events from the pieces of a body."""


class EventParser:
    """Keeps only an event's name and data. A reply is never resumed, so ids are of no use."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._is_after_return = False
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, piece: bytes) -> list[tuple[str, str]]:
        """Returns the name and data of each event that the piece completes, unless it is blank."""
        events = []
        for line in self._whole_lines(piece):
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.removeprefix(b" ")
            elif not line:
                data = b"\n".join(self._data).decode(errors="replace")
                if data.strip():
                    events.append((self._name.decode(errors="replace") or "message", data))
                self._name, self._data = b"", []
        return events

    def _whole_lines(self, piece: bytes) -> list[bytes]:
        # A piece may end between the two bytes of a CRLF.
        fresh = piece.removeprefix(b"\n") if self._is_after_return else piece
        if piece:
            self._is_after_return = piece.endswith(b"\r")
        lines = fresh.splitlines()
        rest = lines.pop() if lines and not fresh.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        return lines
