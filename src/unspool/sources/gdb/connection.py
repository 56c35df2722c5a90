"""Packets of gdb's remote protocol."""

import contextlib
import re
import socket
import time

from unspool import limits
from unspool.errors import FormatError

STOPPED = re.compile(rb"[ST][0-9a-fA-F]{2}")
_REPEAT = re.compile(rb"(.)((?:\*.)++)", re.S)
_ESCAPE = re.compile(rb"\}(.)", re.S)
_PIECE, _MOST_PIECES = 0x7F0, 1 << 14
_OUTPUT = re.compile(rb"O[0-9a-fA-F]+")
_TRIES = 3  # for a packet that a serial line has damaged


def _repeated(match: re.Match[bytes]) -> bytes:
    return match[1] * (1 + sum(count - 29 for count in match[2][1::2]))


class Connection:
    """Raises OSError, or FormatError for what is not the protocol."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self._socket, self.timeout = socket.create_connection((host, port), timeout), timeout
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received, self._sent, self._failures = bytearray(), b"", 0
        self._awaits_reply = False

    def close(self) -> None:
        self._socket.close()

    def ask(self, request: str) -> bytes:
        self.send(request)
        return self.reply(self.timeout)

    @property
    def is_running(self) -> bool:
        """The program was told to go on, and has not been heard to stop."""
        return self._awaits_reply and self._sent.startswith((b"$c", b"$C"))

    def send_last(self, request: str) -> None:
        """Waits for the acknowledgement: sent to a closed socket, it costs the stub a SIGPIPE."""
        self.send(request)
        self._next(time.monotonic() + self.timeout)

    def interrupt(self) -> None:
        self._socket.sendall(b"\x03")

    def settle(self) -> None:
        """Takes the reply to a request that was cut short: until then a stub hears no other."""
        if self._awaits_reply:
            with contextlib.suppress(TimeoutError):
                self.reply(self.timeout)

    def send(self, request: str) -> None:
        data = request.encode()
        self._sent, self._failures = b"$%s#%02x" % (data, sum(data) & 0xFF), 0
        self._awaits_reply = True
        self._socket.sendall(self._sent)

    def reply(self, timeout: float | None) -> bytes:
        """The next packet that is not the program's output."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while (packet := self._next(deadline)) is None or _OUTPUT.fullmatch(packet):
            pass
        self._awaits_reply = False
        return packet

    def _receive(self, deadline: float | None) -> None:
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        if not (more := self._socket.recv(1 << 16)):
            raise FormatError("it closed the connection")
        self._received += more

    def _try_again(self, message: bytes) -> None:
        self._failures += 1
        if self._failures == _TRIES:
            raise FormatError("packets to or from it arrive damaged")
        self._socket.sendall(message)

    def _next(self, deadline: float | None) -> bytes | None:
        """None for an acknowledgement, a notification, or a packet that is to come again."""
        received = self._received
        if not received:
            self._receive(deadline)
        if (mark := bytes(received[:1])) in (b"+", b"-"):
            del received[:1]
            if mark == b"-":
                self._try_again(self._sent)
            return None
        if mark not in (b"$", b"%"):
            raise FormatError("it does not speak gdb's remote protocol")
        while (end := received.find(b"#")) < 0 or len(received) < end + 3:
            limits.REPLY.check(len(received))
            self._receive(deadline)
        packet, checksum = bytes(received[1:end]), received[end + 1 : end + 3]
        del received[: end + 3]
        if mark == b"%":
            return None
        if checksum.lower() != b"%02x" % (sum(packet) & 0xFF):
            self._try_again(b"-")
            return None
        self._socket.sendall(b"+")
        packet = _REPEAT.sub(_repeated, packet)
        limits.REPLY.check(len(packet))
        return packet

    def transfer(self, kind: str, annex: str = "") -> bytes:
        """An object of `qXfer`; empty if the stub has none."""
        data = bytearray()
        for _ in range(_MOST_PIECES):
            reply = self.ask(f"qXfer:{kind}:read:{annex}:{len(data):x},{_PIECE:x}")
            if reply[:1] in (b"m", b"l"):
                data += _ESCAPE.sub(lambda match: bytes([match[1][0] ^ 0x20]), reply[1:])
            limits.TRANSFER.check(len(data))
            if reply[:1] != b"m" or len(reply) == 1:
                break
        return bytes(data)
