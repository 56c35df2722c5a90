"""Packets of gdb's remote protocol."""

import re
import socket
import time

from unspool.errors import FormatError

_LONGEST_REPLY = 1 << 24
_REPEAT = re.compile(rb"(.)((?:\*.)+)", re.S)
_ESCAPE = re.compile(rb"\}(.)", re.S)
_PIECE, _MOST_PIECES = 0x7F0, 1 << 13
_OUTPUT = re.compile(rb"O[0-9a-f]+")


def _repeated(match: re.Match[bytes]) -> bytes:
    return match[1] * (1 + sum(count - 29 for count in match[2][1::2]))


class Connection:
    """Raises OSError, or FormatError for what is not the protocol."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self._socket, self._timeout = socket.create_connection((host, port), timeout), timeout
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received = bytearray()

    def close(self) -> None:
        self._socket.close()

    def ask(self, request: str) -> bytes:
        self.send(request)
        return self.reply(self._timeout)

    def send(self, request: str) -> None:
        data = request.encode()
        self._socket.sendall(b"$%s#%02x" % (data, sum(data) & 0xFF))

    def reply(self, timeout: float | None) -> bytes:
        """The next packet that is not the program's output."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while _OUTPUT.fullmatch(packet := self._packet(deadline)):
            pass
        return packet

    def _receive(self, deadline: float | None) -> bytes:
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        return self._socket.recv(1 << 16)

    def _packet(self, deadline: float | None) -> bytes:
        while (end := self._received.find(b"#")) < 0 or len(self._received) < end + 3:
            if (
                bytes(self._received[:64]).lstrip(b"+-")[:1] not in (b"", b"$")
                or len(self._received) > _LONGEST_REPLY
            ):
                raise FormatError("it does not speak gdb's remote protocol")
            if not (more := self._receive(deadline)):
                raise FormatError("it closed the connection")
            self._received += more
        packet, checksum = (
            self._received[:end].partition(b"$")[2],
            self._received[end + 1 : end + 3],
        )
        del self._received[: end + 3]
        if checksum.lower() != b"%02x" % (sum(packet) & 0xFF):
            raise FormatError("a packet from it is damaged")
        self._socket.sendall(b"+")
        return _REPEAT.sub(_repeated, bytes(packet))

    def transfer(self, kind: str, annex: str = "") -> bytes:
        """An object of `qXfer`; empty if the stub has none."""
        data = b""
        for _ in range(_MOST_PIECES):
            reply = self.ask(f"qXfer:{kind}:read:{annex}:{len(data):x},{_PIECE:x}")
            if reply[:1] in (b"m", b"l"):
                data += _ESCAPE.sub(lambda match: bytes([match[1][0] ^ 0x20]), reply[1:])
            if reply[:1] != b"m" or len(reply) == 1 or len(data) > _LONGEST_REPLY:
                break
        return data
