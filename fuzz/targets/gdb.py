"""A stub's side of gdb's remote protocol.

An input is a list of requests, each with its reply. Other requests are answered as QEMU did. A
reply is made a packet unless it begins with "+".
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unittest.mock import patch

import unspool
from fuzz.reading import locator, read_threads
from tests.support import faults, stubs
from unspool.sources.gdb.stub import Stub

_NEXT, _THEN = b"\n$", b"\n="
_UNUSED = re.compile(rb"neon|sysregs|system-registers")
_AS_GDBSERVER = {  # what QEMU does not say
    b"?": b"T1e06:0*,;thread:p5.6;core:1;",
    b"C1e": stubs.packet(b"O6869") + stubs.packet(b"T0bthread:p5.6;"),
    b"qfThreadInfo": b"mp5.5,p5.6",
    b"qXfer:threads:read::0,7f0": b'l<threads><thread id="p5.6" core="1" name="a&amp;}]"/>',
    b"qXfer:siginfo:read::0,7f0": b'l\x0b\0*"\0\1\0* \x18\0*"',
    b"qXfer:exec-file:read:5:0,7f0": b"l/bin/faults",
}


def seeds(folder: Path) -> Iterator[bytes]:
    program, dialogue = faults.emulated("thumb", folder), dict[bytes, bytes]()
    with stubs.qemu_stub(program, dialogue=dialogue) as port:
        unspool.connect(stubs.HOST, port, sysroot=program.sysroot, resume=True)
    entries = [_THEN.join(pair) for pair in dialogue.items() if not _UNUSED.search(pair[0])]
    (folder / "dialogue").write_bytes(_NEXT.join(entries))
    yield from entries
    yield _NEXT.join(map(_THEN.join, _AS_GDBSERVER.items()))


def _replies(data: bytes) -> dict[bytes, bytes]:
    return dict(entry.partition(_THEN)[::2] for entry in data.split(_NEXT))


@cache
def _usual_replies(folder: Path) -> dict[bytes, bytes]:
    return _replies((folder / "dialogue").read_bytes())


class _Socket:
    def __init__(self, replies: dict[bytes, bytes]) -> None:
        self._replies, self._waiting = replies, b""

    def sendall(self, data: bytes) -> None:
        if data.startswith(b"$"):
            reply = self._replies.get(data[1:-3], b"")
            self._waiting += reply if reply.startswith(b"+") else stubs.packet(reply)

    def recv(self, size: int) -> bytes:
        data, self._waiting = self._waiting[:size], self._waiting[size:]
        return data

    settimeout = setsockopt = close = lambda *_: None


def run(data: bytes, folder: Path) -> None:
    connect = patch(
        "socket.create_connection", lambda *_: _Socket(_usual_replies(folder) | _replies(data))
    )
    with connect, Stub(stubs.HOST, 0, None) as stub:
        read_threads(stub.target(locator(folder), None, resume=True), folder)
