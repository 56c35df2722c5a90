"""The output of the command on the board, passed on to ours by a thread that may block."""

import os
import queue
import struct
from collections.abc import Callable
from typing import NamedTuple

from unspool.agent.protocol import OUTPUT_WINDOW, Request
from unspool.background import start_thread
from unspool.board.connection import Lost


class _Piece(NamedTuple):
    descriptor: int
    data: bytes


class Output:
    """The agent sends more only as it hears of what was written.

    So a reader that pauses holds up the command, as it would here, but never the samples.
    """

    def __init__(self, prefix: str, send: Callable[[Request, bytes], None]) -> None:
        self._prefix, self._send = prefix, send
        self._pieces = queue.SimpleQueue[_Piece | None]()
        self._received = self._written = 0  # bytes
        self._writer = start_thread(self._write)

    def add(self, descriptor: int, data: bytes) -> None:
        self._received += len(data)
        if not data or self._received - self._written > 4 * OUTPUT_WINDOW:
            raise Lost("the agent sent more than it was asked for")
        self._pieces.put(_Piece(descriptor, data))

    def _write(self) -> None:
        while piece := self._pieces.get():
            rest, is_closed = memoryview(piece.data), False
            try:
                while rest:
                    rest = rest[os.write(piece.descriptor, rest) :]
            except OSError:
                is_closed = True  # the command's is then closed too
            self._written += len(piece.data)
            receipt = struct.pack(
                self._prefix + "III", piece.descriptor, len(piece.data), is_closed
            )
            self._send(Request.WRITTEN, receipt)

    def finish(self, seconds: float | None) -> None:
        """Once no more can come: waits until it has all been written."""
        self._pieces.put(None)
        self._writer.join(seconds)
