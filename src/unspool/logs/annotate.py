"""Puts names into a log, a line at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from unspool.frames import Frame
from unspool.logs.naming import Backtrace, Chain, LogNamer
from unspool.outputs.script import frame_as_text
from unspool.outputs.threads import frame_lines
from unspool.sources.log import printed
from unspool.sources.log.entries import Entry
from unspool.sources.log.foreign import mentions
from unspool.sources.log.kernel import Fault


@dataclass
class _Shown:
    """How much of a backtrace from unspool.h has been written."""

    backtrace: Backtrace
    last: printed.Line
    waiting: list[tuple[printed.Line, printed.Address, bytes]] = field(default_factory=list)
    addresses: int = 0
    frames: int = 0


def _like(line: printed.Line, texts: Iterable[str]) -> bytes:
    """Lines that have this one's prefix and ending."""
    ending = b"" if line.after.endswith((b"\r", b"\n")) else b"\n"
    encoded = (text.encode(errors="backslashreplace") for text in texts)
    return b"".join(line.before + text + line.after + ending for text in encoded)


def _over(text: bytes, frames: Sequence[Frame]) -> bytes:
    """The line as it is, and the frames under it."""
    if not frames:
        return text
    content = text.rstrip(b"\r\n")
    below = printed.Line(b"    ", text[len(content) :], 0, None)
    return text + b"\n" * (content == text) + _like(below, map(frame_as_text, frames))


class Annotator:
    def __init__(self, name: str, namer: LogNamer) -> None:
        self._name, self._namer, self._chain = name, namer, Chain(namer)
        self._shown: dict[int, _Shown] = {}  # by tid

    def lines(self, batches: Iterable[list[Entry]]) -> Iterator[bytes]:
        """Gives what follows from each batch as soon as it is known."""
        for entries in batches:
            yield b"".join(map(self._line, entries))
        yield from map(self._finish, self._shown.values())

    def _line(self, entry: Entry) -> bytes:
        if isinstance(entry.content, printed.Line):
            return self._printed(entry.content, entry.text)
        if isinstance(entry.content, Fault):
            return _over(entry.text, self._namer.of_fault(entry.content))
        return self._foreign(entry.text) if entry.is_foreign else entry.text

    def _foreign(self, text: bytes) -> bytes:
        if not text.strip():
            return text
        found = [m for m in mentions(text) if m.path or self._namer.places.takes_bare_addresses]
        if not found:
            self._chain = Chain(self._namer, after_signal=b"[0x" in text)
        return _over(text, [frame for mention in found for frame in self._chain.frames(mention)])

    def _printed(self, line: printed.Line, text: bytes) -> bytes:
        record, tid = line.record, line.tid
        shown = self._shown.setdefault(tid, _Shown(Backtrace(self._namer, tid), line))
        if isinstance(record, printed.Begin):
            backtrace = Backtrace(self._namer, tid, record)
            self._shown[tid], heading = (
                _Shown(backtrace, line),
                f"Thread {tid} ({record.arch.name})",
            )
            if signal := backtrace.signal:
                heading += f": {signal.name}"
                heading += "" if signal.address is None else f" at {signal.address:#x}"
            return self._finish(shown) + _like(line, [heading])
        shown.last = line
        if record is None:
            return self._finish(self._shown.pop(tid))
        if isinstance(record, printed.Address):
            if not shown.backtrace.can_be_unwound:
                return self._address(shown, line, record, text)
            shown.waiting.append((line, record, text))
        elif not shown.backtrace.begin:
            return text
        shown.backtrace.add(record)
        return b""

    def _address(
        self, shown: _Shown, line: printed.Line, record: printed.Address, text: bytes
    ) -> bytes:
        first = shown.frames if record.number == shown.addresses else record.number  # some are lost
        frames = shown.backtrace.frames(record)
        shown.addresses, shown.frames = record.number + 1, first + (len(frames) or 1)
        if not frames:
            return text
        return _like(line, (f"  #{n:<3}{frame_as_text(f)}" for n, f in enumerate(frames, first)))

    def _finish(self, shown: _Shown) -> bytes:
        if stack := shown.backtrace.unwound(self._name):
            return _like(shown.last, frame_lines(stack.frames, stack.end, caller_first=False))
        return b"".join(self._address(shown, *each) for each in shown.waiting)
