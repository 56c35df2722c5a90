"""The agent's side of the link, for `record` and for `stack`.

An input's first byte chooses between those two. Messages follow, each after a separator: a byte
for its kind and then its body, which is compressed here unless the kind is 255. An empty one ends
what a request is answered with.
"""

import contextlib
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import lz4.block

from fuzz.programs import chains
from tests.support import PerfData, Program
from tests.support.chain import frames, returns
from unspool.agent.protocol import Message, Request
from unspool.arch import ARCHES
from unspool.board.connection import Lost
from unspool.board.link import Link
from unspool.board.process import open_process
from unspool.board.recording import BoardRecording
from unspool.board.session import BoardSession
from unspool.modules.locate import Locator
from unspool.profile.totals import totals_by_event
from unspool.sources.live.plan import Counter, Sampling
from unspool.sources.unwinding import Unwinding
from unspool.threads.space import Space
from unspool.threads.unwinder import Unwinder

_SEPARATOR, _RECORD, _STACK = b"\n=kind=", b"r", b"s"
_OUTPUTS = bytes([Message.OUTPUT]), bytes([Message.ERRORS])
_ARCH, _PID = ARCHES["x86_64"], 5
_SAMPLING = Sampling((Counter.named("cpu-clock"),), 999, 8192, off_cpu=False, seconds=None)


def _message(kind: int, body: bytes) -> bytes:
    return bytes([kind]) + body


def _file(data: bytes, sent: bool = True) -> list[bytes]:
    parts = [_message(Message.PART, data)] * sent
    return [*parts, _message(Message.DONE, struct.pack("<QQQQ", len(data), 1, 1, 0)), b""]


def _recording(program: Program) -> Iterator[bytes]:
    recording, binary = PerfData.of(program), program.file.read_bytes()
    recording.sample(returns(program, "leaf")[0], frames(program, "middle", "root"))
    pipe = recording.as_pipe()
    header_end = 16 + struct.unpack_from("<H", pipe, 22)[0]
    yield _message(Message.RECORDS, pipe[:header_end])
    yield from (_message(Message.DONE, struct.pack("<II", 2, 0)), b"")
    build_id = program.build_id
    pin = struct.pack("<QQB3x20sI", len(binary), 1, len(build_id), build_id, 9)
    yield _message(Message.PINNED, pin + program.path.encode())
    yield _message(Message.NOTICE, b"it is sampled by ptrace")
    yield _message(Message.RECORDS, pipe[header_end:])
    yield from (_message(Message.ENDED, bytes(4)), b"")
    yield from (*_file(binary, sent=False), *_file(binary))


def _process(program: Program) -> Iterator[bytes]:
    binary, sp = program.file.read_bytes(), 0x7000_0000
    known = {"pc": returns(program, "leaf")[0], "rsp": sp}
    registers = struct.pack("<21Q", *(known.get(n, 0) for n in _ARCH.platform.core_registers))
    thread = struct.pack("<QII16s512s", sp, _PID, len(registers), b"chain", registers)
    maps = "".join(
        f"{start:x}-{start + size:x} r-{'-x'[runs]}p {offset:x} 0:1 2 {program.path}\n"
        for start, size, offset, runs in program.mappings()
    )
    yield from _file(b"Tgid:\t%d\n" % _PID)
    yield from _file(thread + frames(program, "middle", "root"))
    yield from (*_file(maps.encode()), *_file(binary[:4096]), *_file(binary[:4096]))
    for _ in range(8):
        yield from _file(b"", sent=False)


def seeds(folder: Path) -> Iterator[bytes]:
    program = next(each for each in chains(folder) if each.row == "x86_64")
    yield _SEPARATOR.join((_RECORD, *_recording(program)))
    yield _SEPARATOR.join((_STACK, *_process(program)))


class _Connection:
    """It is lost when the link waits for more than the input has."""

    link: Link | None = None

    def __init__(self, messages: list[bytes]) -> None:
        self._messages, self._unread, self._lock = deque(messages), b"", threading.Lock()

    def write(self, request: bytes, seconds: float) -> None:
        with self._lock:
            while request[0] != Request.ALIVE and self._messages:
                if not (message := self._messages.popleft()):
                    break
                kind, body = message[0], message[1:]
                block = lz4.block.compress(body, store_size=False)
                framed = struct.pack("<III", kind, len(body), len(block)) + block
                self._unread += body if kind == 255 else framed

    def read(self, size: int, seconds: float) -> bytes:
        idle = 0
        while len(self._unread) < size:
            idle = idle + 1 if self.link and self.link._is_awaited else 0
            if idle > 200 or (self.link and self.link._is_closing):
                raise Lost("the input has ended")
            time.sleep(0.0002)
        with self._lock:
            data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def close(self, patiently: bool) -> None:
        pass


def run(data: bytes, folder: Path) -> None:
    # The command's output would be ours.
    quiet = (m for m in data.split(_SEPARATOR)[1:] if m[:1] not in _OUTPUTS)
    connection = _Connection(list(quiet))
    locator = Locator([folder / "sysroot"] * (data[:1] == _STACK))
    with contextlib.closing(Link("board", _ARCH, connection)) as link, patch("signal.signal"):
        connection.link = link
        if data[:1] == _STACK:
            target = open_process(link, _PID, locator, None)
            list(Space(Unwinder(Unwinding(locator, lines=False)), target).stacks())
        else:
            session = BoardSession(link, _PID, _SAMPLING)
            with BoardRecording(session, Unwinding(locator, lines=False)) as recording:
                totals_by_event(recording.profile)
                list(recording.remarks())
