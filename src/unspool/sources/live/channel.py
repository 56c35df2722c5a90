"""The way from the drainer to the unwinder: a few buffers in memory that both have mapped.

A pipe would have the kernel allocate, clear and free two pages for each sample. Here a socket
carries only a notice of each buffer's length, and back a byte for each that has been read. The
buffers are used in turn.
"""

import contextlib
import io
import mmap
import socket
import struct
from collections import deque

_BUFFERS, _BUFFER_SIZE = 6, 1 << 20
_NOTICE = struct.Struct("I")


class Outlet:
    """The drainer's end, which never waits: what finds no free buffer is kept in memory."""

    def __init__(self, buffers: list[memoryview], link: socket.socket) -> None:
        self._buffers, self._link = deque(buffers), link
        self._free = len(buffers)  # the first of them is being filled
        self._filled = 0
        self._waiting = deque[memoryview]()
        self.backlog = 0  # the bytes that are waiting

    def fileno(self) -> int:
        """It can be read when `catch_up` would get further."""
        return self._link.fileno()

    def close(self) -> None:
        self._link.close()

    def send(self, data: bytes | memoryview) -> None:
        """The unwinder hears of it when a buffer is full, or at the next `post`."""
        rest = memoryview(data) if self._waiting else self._fill(memoryview(data))
        if rest:
            self._waiting.append(memoryview(bytes(rest)))
            self.backlog += len(rest)

    def post(self) -> None:
        if self._filled:
            self._link.send(_NOTICE.pack(self._filled), socket.MSG_NOSIGNAL)
            self._buffers.rotate(-1)
            self._free, self._filled = self._free - 1, 0

    def catch_up(self, wait: bool = False) -> None:
        """Fills only the buffers that are free by now, so as not to keep the drainer for long."""
        with contextlib.suppress(BlockingIOError):
            if not (receipts := self._link.recv(_BUFFERS, 0 if wait else socket.MSG_DONTWAIT)):
                raise BrokenPipeError
            self._free += len(receipts)
        while self._waiting and self._free:
            piece = self._waiting.popleft()
            if rest := self._fill(piece):
                self._waiting.appendleft(rest)
            self.backlog -= len(piece) - len(rest)
            if not self._waiting:
                self.post()

    def flush(self) -> None:
        """Waits until the unwinder has heard of everything."""
        while self._waiting:
            self.catch_up(wait=True)
        self.post()

    def _fill(self, data: memoryview) -> memoryview:
        """Gives what there was no room for."""
        while data and self._free:
            count = min(len(data), _BUFFER_SIZE - self._filled)
            self._buffers[0][self._filled : self._filled + count] = data[:count]
            self._filled, data = self._filled + count, data[count:]
            if self._filled == _BUFFER_SIZE:
                self.post()
        return data


class Inlet(io.RawIOBase):
    """The unwinder's end. As from a pipe, a read gives what has come, and nothing at the end."""

    def __init__(self, buffers: list[memoryview], link: socket.socket) -> None:
        self._buffers, self._link = deque(buffers), link
        self._unread = memoryview(b"")

    def close(self) -> None:
        self._link.close()
        super().close()

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return self.readall()
        self._unread = self._unread or self._next_buffer()
        data, self._unread = bytes(self._unread[:size]), self._unread[size:]
        if data and not self._unread:
            with contextlib.suppress(ConnectionError):  # the drainer has sent its last
                self._link.send(b"!", socket.MSG_NOSIGNAL)
        return data

    def _next_buffer(self) -> memoryview:
        try:
            notice = self._link.recv(_NOTICE.size)
        except ConnectionResetError:  # the drainer has closed its end with receipts unread
            notice = b""
        if not notice:
            return memoryview(b"")
        (length,) = _NOTICE.unpack(notice)
        self._buffers.rotate(-1)
        return self._buffers[-1][:length]


def channel() -> tuple[Inlet, Outlet]:
    """To be made before the fork. Each process then closes the other's end."""
    buffers = [memoryview(mmap.mmap(-1, _BUFFER_SIZE)) for _ in range(_BUFFERS)]
    reading, writing = socket.socketpair()
    return Inlet(buffers, reading), Outlet(buffers, writing)
