"""Puts names into a log, a line at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from unspool.errors import FormatError
from unspool.frames import End, Frame, Method
from unspool.modules.locate import Locator
from unspool.outputs.script import frame_as_text
from unspool.outputs.threads import frame_lines
from unspool.sources.log import printed
from unspool.sources.log.foreign import ReportedFrame, mentions
from unspool.sources.log.places import Places
from unspool.sources.target import Target
from unspool.sources.threads import Space, Unwinder
from unspool.stacks import SIGNAL_NAMES
from unspool.walk.mappings import Mapping
from unspool.walk.naming import Namer
from unspool.walk.site import Site, Step

_LINE = re.compile(rb"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+")


@dataclass
class _Trace:
    """One thread's backtrace from unspool.h."""

    last: printed.Line
    state: printed.State | None = None
    waiting: list[tuple[printed.Line, printed.Address, bytes]] = field(default_factory=list)
    callee: tuple[int, Site | None] = -1, None  # the number and site of the last address
    shown: int = 0  # frames so far


def _like(line: printed.Line, texts: Iterable[str]) -> bytes:
    """Lines that have this one's prefix and ending."""
    ending = b"" if line.after.endswith((b"\r", b"\n")) else b"\n"
    encoded = (text.encode(errors="backslashreplace") for text in texts)
    return b"".join(line.before + text + line.after + ending for text in encoded)


class Annotator:
    def __init__(self, name: str, locator: Locator, places: Places) -> None:
        self._name, self._places, self._unwinder = name, places, Unwinder(locator)
        self._namer = Namer(self._unwinder.walker, None, lines=True)
        self._traces: dict[int, _Trace] = {}
        self._callee: Site | None = None  # on the last line, if another program printed it
        self._after_signal = self._is_damaged = False
        self._line_number = 0
        self.named = 0  # addresses

    def lines(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Gives what follows from each piece as soon as it is known. A piece ends with a line."""
        for piece in pieces:
            yield b"".join(self._line(line) for line in _LINE.findall(piece))
        for trace in self._traces.values():
            yield self._finish(trace)

    def _line(self, text: bytes) -> bytes:
        self._line_number += 1
        try:
            line = printed.parse(text)
        except FormatError as error:
            if not self._is_damaged:
                where = f"{self._name}, line {self._line_number}"
                self._places.warn(f"{where}: {error}; such lines are left as they are")
            self._is_damaged = True
            return text
        return self._printed(line, text) if line else self._foreign(text)

    def _frames(self, site: Site, address: int, callee: Site | None) -> tuple[Frame, ...]:
        self.named += 1
        step = Step(site, address, Method.CALLCHAIN, site.interrupted, False, callee)
        return self._namer.frames_at(step)

    def _foreign(self, text: bytes) -> bytes:
        """The line as it is, and under it the frames of its addresses."""
        if not text.strip():
            return text
        found = [m for m in mentions(text) if m.path or self._places.takes_bare_addresses]
        frames: list[Frame] = []
        for mention in found:
            address = mention.address
            if isinstance(mention, ReportedFrame):
                if not mention.is_caller:
                    self._callee = None
                if (site := self._places.of_reported(mention, self._after_signal)) and site.place:
                    address += site.place.address - mention.module_address
            else:
                site = self._places.of_mention(mention, self._after_signal)
            if site:
                frames += self._frames(site, address & site.arch.code_mask, self._callee)
            self._callee = site
            self._after_signal = not site or bool(site.trampoline)
        if not found:
            self._callee, self._after_signal = None, b"[0x" in text
        if not frames:
            return text
        content = text.rstrip(b"\r\n")
        below = printed.Line(b"    ", text[len(content) :], 0, None)
        return text + b"\n" * (content == text) + _like(below, map(frame_as_text, frames))

    def _printed(self, line: printed.Line, text: bytes) -> bytes:
        trace = self._traces.setdefault(line.tid, _Trace(line))
        record, state = line.record, trace.state
        if isinstance(record, printed.Begin):
            self._traces[line.tid] = _Trace(line, printed.State(record.arch))
            return self._finish(trace) + _like(line, [_heading(line.tid, record)])
        trace.last = line
        if record is None:
            return self._finish(self._traces.pop(line.tid))
        if isinstance(record, printed.Address):
            if not state or not state.can_be_unwound:
                return self._address(trace, line, record, text)
            trace.waiting.append((line, record, text))
        elif not state:  # its first line is lost, and with it the architecture
            return text
        elif isinstance(record, Mapping):
            state.mappings.append(record)
        elif isinstance(record, printed.Memory):
            state.pieces.append(record)
        else:
            state.registers |= record
        return b""

    def _address(
        self, trace: _Trace, line: printed.Line, record: printed.Address, text: bytes
    ) -> bytes:
        number, callee = trace.callee
        if record.number != number + 1:  # lines are lost
            callee, trace.shown = None, record.number
        site = self._places.of_printed(record)
        if site and callee and callee.trampoline:
            site = self._places.of_printed(record._replace(interrupted=True))
        trace.callee = record.number, site
        if not site:
            trace.shown += 1
            return text
        frames = self._frames(site, record.address, callee)
        first, trace.shown = trace.shown, trace.shown + len(frames)
        return _like(line, (f"  #{n:<3}{frame_as_text(f)}" for n, f in enumerate(frames, first)))

    def _finish(self, trace: _Trace) -> bytes:
        """Unwinds the printed stack, and shows that or the printed addresses if they go further."""
        if not trace.state or not trace.state.can_be_unwound:
            return b""
        steps, end = self._unwind(trace.state)
        if end is not End.OUTERMOST and len(steps) < len(trace.waiting):
            return b"".join(self._address(trace, *each) for each in trace.waiting)
        self.named += len(steps)
        frames = [frame for step in steps for frame in self._unwinder.frames_of[step]]
        return _like(trace.last, frame_lines(frames, end, caller_first=False))

    def _unwind(self, state: printed.State) -> tuple[Sequence[int], End]:
        mappings = [m._replace(path=m.path or "//anon") for m in state.mappings]
        target = Target(self._name, state.arch, [], state.read, mappings, partial=True)
        target.files = {m.path: self._places.files_for(m.path, m.build_id) for m in mappings}
        space = Space(self._unwinder, target)
        steps, end, _ = space.walk(state.registers)
        for problem in space.problems:
            self._places.warn(problem)
        return steps, end


def _heading(tid: int, begin: printed.Begin) -> str:
    heading = f"Thread {tid} ({begin.arch.name})"
    if begin.signal:
        heading += f": {SIGNAL_NAMES.get(begin.signal, f'SIG{begin.signal}')}"
    return heading + ("" if begin.fault_address is None else f" at {begin.fault_address:#x}")
