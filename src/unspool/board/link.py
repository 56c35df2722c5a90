"""The messages to and from a running agent. Whatever it sends may be damaged or hostile."""

import contextlib
import os
import queue
import struct
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import lz4.block

from unspool import limits
from unspool.agent.protocol import LARGEST_MESSAGE, SILENCE_SECONDS, Message, Request
from unspool.arch import Arch
from unspool.background import start_thread
from unspool.board.connection import Connection, Lost
from unspool.board.output import Output
from unspool.errors import UnspoolError

_SIGN_OF_LIFE_SECONDS = 5
_OUTPUT_SECONDS = 1
_MOST_NOTICES = 8
_NONSENSE = "the agent's answer makes no sense"
_DESCRIPTOR_OF = {Message.OUTPUT: 1, Message.ERRORS: 2}


class Refused(Lost):
    """The agent has ended, with a cause and what to do about it."""

    def error(self, subject: str) -> UnspoolError:
        cause, _, advice = str(self).partition("; ")
        return UnspoolError(subject, cause, advice or "try again")


class Stamp(NamedTuple):
    """Of a file on the board. It changes when the file is written."""

    size: int
    modified: int
    changed: int = 0  # its ctime, which `cp -p` cannot put back, but which deleting it sets too

    def is_written_since(self, earlier: "Stamp") -> bool:
        return (self.size, self.modified) != (earlier.size, earlier.modified)


class Pin(NamedTuple):
    """A file that the agent holds open."""

    path: str  # on the board, through /proc
    stamp: Stamp


class _Unpacked(NamedTuple):
    kind: int
    body: bytes


class _Packed(NamedTuple):
    """A message as it came. A backlog waits in this form, a tenth of its size."""

    kind: int
    size: int
    block: bytes

    def unpacked(self) -> bytes:
        try:
            body: bytes = lz4.block.decompress(self.block, uncompressed_size=self.size)
        except lz4.block.LZ4BlockError:
            raise Lost(_NONSENSE) from None
        return body


class Link:
    """One thread reads all the time, so that nothing on the board waits for the unwinder.

    Another writes. The caller's thread asks for one thing at a time.
    """

    def __init__(self, name: str, arch: Arch, connection: Connection) -> None:
        self.name, self.arch, self._connection = name, arch, connection
        self.tell: Callable[[str], None] = lambda news: None  # for whoever waits at a terminal
        self.pins: dict[str, Pin] = {}  # by build-id, or else by the name of its mapping
        self.notices: list[str] = []
        self.status: int | None = None  # of the command, once the recording has ended
        self.loss: str | None = None  # why the link is of no more use
        self._is_refused = self._is_interrupted = False
        self._records, self._answers = deque[_Packed](), deque[_Packed]()
        self._backlog = 0  # the bytes in those two
        self._change = threading.Condition()
        self._requests = queue.SimpleQueue[bytes | None]()
        self._is_awaited = self._is_closing = False
        self._output = Output(arch.prefix, self.send)
        self._writer = start_thread(self._write)
        start_thread(self._read)

    def unpack(self, fields: str, body: bytes) -> tuple[int, ...]:
        try:
            return struct.unpack_from(self.arch.prefix + fields, body)
        except struct.error:
            raise self.give_up(_NONSENSE) from None

    def _request(self, kind: Request, body: bytes = b"") -> bytes:
        return struct.pack(self.arch.prefix + "II", kind, len(body)) + body

    def send(self, kind: Request, body: bytes = b"") -> None:
        """It never waits, and so serves in a signal's handler."""
        self._requests.put(self._request(kind, body))

    def _write(self) -> None:
        with contextlib.suppress(Lost):  # which the reader notices too
            while request := self._next_request():
                self._connection.write(request, SILENCE_SECONDS)

    def _next_request(self) -> bytes | None:
        try:
            return self._requests.get(timeout=_SIGN_OF_LIFE_SECONDS)
        except queue.Empty:
            return self._request(Request.ALIVE)

    def _read(self) -> None:
        try:
            while True:
                kind, size, packed = self.unpack("III", self._connection.read(12, SILENCE_SECONDS))
                if size > LARGEST_MESSAGE or packed > 2 * LARGEST_MESSAGE:
                    raise Lost(_NONSENSE)
                message = _Packed(kind, size, self._connection.read(packed, SILENCE_SECONDS))
                if not self._is_closing:
                    self._take(message)
        except Lost as lost:
            self.give_up(str(lost))

    def _take(self, message: _Packed) -> None:
        if message.kind in _DESCRIPTOR_OF:
            self._output.add(_DESCRIPTOR_OF[Message(message.kind)], message.unpacked())
        elif message.kind == Message.NOTICE:
            self.notices += [self._text(message)] * (len(self.notices) < _MOST_NOTICES)
        elif message.kind == Message.REFUSAL:
            self._is_refused = True
            raise Lost(self._text(message))
        elif message.kind == Message.PINNED:
            self._take_pin(message.unpacked())
        elif message.kind in (Message.RECORDS, Message.ENDED):
            self._queue(self._records, message)
        elif message.kind != Message.ALIVE:
            self._queue(self._answers, message)

    def _text(self, message: _Packed) -> str:
        return message.unpacked()[:1024].decode(errors="replace")

    def _take_pin(self, body: bytes) -> None:
        size, modified, id_size, descriptor = self.unpack("QQB23xI", body)
        key = body[20:40][:id_size].hex() or os.fsdecode(body[44:8192])
        if len(self.pins) < limits.MODULES.most:
            self.pins.setdefault(key, Pin(f"/proc/self/fd/{descriptor}", Stamp(size, modified)))

    def _queue(self, messages: deque[_Packed], message: _Packed) -> None:
        """If the unwinder is far behind, we stop reading, and the agent drops samples.

        But an answer that it waits for lies behind what has been sent already.
        """
        limit = limits.BOARD_BACKLOG
        with self._change:
            self._change.wait_for(lambda: self._backlog < limit.most // 2 or self._is_awaited)
            if self._backlog > limit.most:
                raise Lost(f"over {limit.most:,} {limit.what}")
            messages.append(message)
            self._backlog += _weight(message)
            self._change.notify_all()

    def give_up(self, cause: str) -> Lost:
        """Gives what to raise."""
        with self._change:
            self.loss = self.loss or cause
            self._change.notify_all()
        return Lost(self.loss)

    def _next(self, messages: deque[_Packed], seconds: float | None) -> _Unpacked:
        """What had come before the link was lost is still given."""
        with self._change:
            self._is_awaited = not messages
            self._change.notify_all()
            if not self._change.wait_for(lambda: messages or self.loss, seconds):
                self.loss = f"the agent gave no answer for {seconds} s"
            self._is_awaited = False
            if not messages:
                raise (Refused if self._is_refused else Lost)(self.loss)
            message = messages.popleft()
            self._backlog -= _weight(message)
            self._change.notify_all()
        try:
            return _Unpacked(message.kind, message.unpacked())
        except Lost as lost:
            messages.clear()
            raise self.give_up(str(lost)) from None

    def ask(
        self, request: Request, body: bytes, take_part: Callable[[bytes], object] = len
    ) -> bytes:
        """Gives the last message of the answer, and each one before it to `take_part`.

        Raises Lost.
        """
        if self.loss and not self._is_refused:
            raise Lost(self.loss)
        self.send(request, body)
        while (answer := self._next(self._answers, SILENCE_SECONDS)).kind != Message.DONE:
            if answer.kind != Message.PART or not answer.body:
                raise self.give_up(_NONSENSE)
            take_part(answer.body)
        return answer.body

    def has_records(self) -> bool:
        return bool(self._records)

    def records(self) -> bytes:
        """The next that come, or nothing once the recording has ended. Raises Lost."""
        while self.status is None:
            kind, body = self._next(self._records, None)
            if kind == Message.ENDED:
                self.status = self.unpack("I", body)[0] & 255
                self._output.finish(_OUTPUT_SECONDS)  # so that ours mostly comes after it
            elif body:
                return body
        return b""

    def interrupt(self) -> None:
        """The user will not wait for what is under way."""
        self._is_interrupted = True
        self.give_up("it was interrupted")

    def close(self) -> None:
        with self._change:
            self._is_awaited = self._is_closing = True
            self._change.notify_all()
        self._requests.put(None)
        self._writer.join(1)
        if self._writer.is_alive():
            self._connection.cut()
            self._writer.join()
        self._connection.close(patiently=not self._is_interrupted)
        self._output.finish(0 if self._is_interrupted else None)


def _weight(message: _Packed) -> int:
    """In memory, where an empty one takes room too."""
    return len(message.block) + 256
