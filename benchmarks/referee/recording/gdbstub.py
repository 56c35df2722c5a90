"""A client for qemu-user's gdb stub."""

import socket
import struct
import time
from pathlib import Path

from ..arches import Arch
from ..errors import RefereeError

SIGTRAP = 5
_ALWAYS_32_BITS = {"flags", "cs", "ss", "ds", "es", "fs", "gs", "cpsr", "cr", "xer"}


class Stub:
    def __init__(self, path: Path, arch: Arch) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        deadline = time.monotonic() + 10
        while self._socket.connect_ex(str(path)):
            if time.monotonic() > deadline:
                raise TimeoutError("qemu did not open its gdb socket")
            time.sleep(0.01)
        self._arch, self._ack = arch, b""
        codes = ("I" if arch.word == 4 or n in _ALWAYS_32_BITS else "Q" for n in arch.registers)
        self._layout = struct.Struct(arch.prefix + "".join(codes))
        # Asking for the description makes qemu drop legacy registers from its "g" reply.
        self._ask(b"qXfer:features:read:target.xml:0,400")

    def close(self) -> None:
        self._socket.sendall(self._ack)
        self._socket.close()

    def _ask(self, request: bytes) -> bytes:
        self._socket.sendall(b"%s$%s#%02x" % (self._ack, request, sum(request) & 255))
        self._ack = b"+"
        reply = b""
        while reply[-3:-2] != b"#":
            more = self._socket.recv(8192)
            if not more:
                raise ConnectionError("qemu closed its gdb socket")
            reply += more
        return reply[reply.index(b"$") + 1 : -3]

    def registers(self) -> tuple[int, ...]:
        return self._layout.unpack(bytes.fromhex(self._ask(b"g")[: 2 * self._layout.size].decode()))

    def register(self, number: int) -> int:
        """One that snapshots do not hold, on a machine whose registers all have one size."""
        size = self._arch.word
        data = bytes.fromhex(self._ask(b"g").decode())
        return int.from_bytes(data[number * size : (number + 1) * size], self._arch.order)

    def read(self, address: int, size: int) -> bytes:
        return bytes.fromhex(self._ask(b"m%x,%x" % (address, size)).decode())

    def _resume(self, request: bytes) -> int | None:
        reply = self._ask(request)
        if reply[:1] == b"X" or (reply[:1] == b"W" and int(reply[1:3], 16)):
            raise RefereeError(f"the program failed: qemu reports {reply.decode()}")
        return None if reply[:1] == b"W" else int(reply[1:3], 16)

    def step(self) -> int | None:
        """Runs one instruction. Returns the signal that stopped it, or None on exit."""
        return self._resume(b"s")

    def run_to(self, addresses: set[int], signal: int = 0) -> int | None:
        """Delivers signal, if any, and runs to one of the addresses. Returns as step does."""
        for address in addresses:
            self._ask(b"Z0,%x,4" % address)
        stop = self._resume(b"C%02x" % signal if signal else b"c")
        if stop is not None:
            for address in addresses:
                self._ask(b"z0,%x,4" % address)
        return stop
