"""The stacks in a log, each as a dump's thread would be."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from unspool.arch import Arch
from unspool.arch.signals import signals_on
from unspool.frames import End, Frame, Kind, Method
from unspool.logs.naming import Backtrace, Chain, LogNamer
from unspool.sources.log import printed
from unspool.sources.log.entries import Entry
from unspool.sources.log.foreign import Mention, glibc_frame, plain
from unspool.sources.log.headings import Heading, heading_after, writer_of
from unspool.sources.log.kernel import Fault
from unspool.sources.log.reported import ReportedFrame, reported_frame
from unspool.stacks import Stack
from unspool.walk.mappings import Mapping
from unspool.walk.snapshot import Snapshot, no_memory

_PLACED = 100  # frames: a signature needs only the innermost


class LoggedStack(NamedTuple):
    stack: Stack
    arch: Arch | None  # if the log or one of the binaries tells
    is_bystander: bool = False  # another thread of its process has crashed


class _Printed(NamedTuple):
    line: int
    backtrace: Backtrace


@dataclass
class _Report:
    """What one process has written, in a form other than the header's."""

    heading: Heading = field(default_factory=Heading)
    first_line: int = 0  # of `listed`
    listed: list[Mention | ReportedFrame] = field(default_factory=list)

    def is_continued_by(self, frame: Mention | ReportedFrame) -> bool:
        last = self.listed[-1]
        if isinstance(last, ReportedFrame) and isinstance(frame, ReportedFrame):
            return (frame.number or 0) > (last.number or 0)
        return isinstance(last, Mention) and isinstance(frame, Mention)


def _with_places(stack: Stack, arch: Arch | None, unnamed: Sequence[Mapping]) -> Stack:
    """A signature tells frames with no binary apart by their offsets, which a snapshot holds."""
    if not unnamed:
        return stack
    snapshot = Snapshot(arch.name if arch else "", {}, no_memory, unnamed[:_PLACED])
    return replace(stack, snapshot=snapshot)


def _as_said(listed: Mention | ReportedFrame) -> Frame:
    frame = Frame(listed.address, Kind.CALL, Method.CALLCHAIN, module=listed.path)
    if isinstance(listed, Mention):
        if listed.symbol:
            from unspool.symbolize.demangle import function_name

            name = function_name(listed.symbol)
            return frame._replace(function=name, function_offset=listed.offset)
        at = listed.address if listed.offset is None else listed.offset
        return frame._replace(module_address=at)
    at_in_file = listed.module_address if listed.path else None
    return frame._replace(
        build_id=listed.build_id, module_address=at_in_file, **listed.said._asdict()
    )


def _with_inlines_marked(frames: list[Frame]) -> Iterator[Frame]:
    """A sanitizer prints inline frames at their caller's address. Recursion repeats a name too."""
    at_this_address = set[str | None]()
    for frame, outer in zip(frames, [*frames[1:], None], strict=True):
        at_this_address.add(frame.function)
        if outer and outer.address == frame.address and outer.function not in at_this_address:
            is_as_said = frame.kind is Kind.CALL and frame.function_address is None
            yield frame._replace(kind=Kind.INLINE) if is_as_said else frame
        else:
            at_this_address.clear()
            yield frame


class Collector:
    def __init__(self, name: str, namer: LogNamer) -> None:
        self._name, self._namer = name, namer
        self._printed: dict[int, _Printed] = {}  # by tid
        self._reports: dict[str, _Report] = {}  # by writer

    def stacks(self, entries: Iterable[Entry]) -> Iterator[LoggedStack]:
        """Each as soon as it is known to have ended."""
        for entry in entries:
            if isinstance(entry.content, printed.Line):
                yield from self._add_printed(entry.number, entry.content)
            elif isinstance(entry.content, Fault):
                yield from self._of_fault(entry.number, entry.content)
            elif entry.is_foreign and entry.text.strip():
                yield from self._add_foreign(entry.number, plain(entry.text))
        for tid in list(self._printed):
            yield from self._finish_printed(tid, End.STACK_TRUNCATED)
        for report in self._reports.values():
            yield from self._finish_report(report)

    def _stack(self, heading: Heading, end: End, frames: Iterable[Frame]) -> Stack:
        return Stack(
            pid=heading.pid,
            tid=heading.tid,
            comm=heading.comm,
            source=f"{self._name}:{heading.line}",
            signal=heading.signal,
            end=end,
            frames=tuple(frames),
        )

    def _add_printed(self, number: int, line: printed.Line) -> Iterator[LoggedStack]:
        record, tid = line.record, line.tid
        if record is None:
            yield from self._finish_printed(tid, End.CALLCHAIN)
            return
        begin = record if isinstance(record, printed.Begin) else None
        earlier = self._printed[tid].backtrace.addresses if tid in self._printed else []
        if begin or (
            isinstance(record, printed.Address) and earlier and record.number <= earlier[-1].number
        ):
            yield from self._finish_printed(tid, End.STACK_TRUNCATED)
        if tid not in self._printed:
            self._printed[tid] = _Printed(number, Backtrace(self._namer, tid, begin))
        if not isinstance(record, printed.Begin):
            self._printed[tid].backtrace.add(record)

    def _finish_printed(self, tid: int, end: End) -> Iterator[LoggedStack]:
        if tid not in self._printed:
            return
        line, backtrace = self._printed.pop(tid)
        arch = backtrace.begin.arch if backtrace.begin else None
        if stack := backtrace.unwound(f"{self._name}:{line}"):
            yield LoggedStack(stack, arch)
            return
        frames, unnamed = list[Frame](), list[Mapping]()
        for record in backtrace.addresses:
            if not (named := backtrace.frames(record)):
                at, path, build_id = record.address, record.path, record.build_id
                frame = Frame(at, Kind.CALL, Method.CALLCHAIN, module=path or None)
                named = (frame._replace(build_id=build_id),)
                unnamed.append(Mapping(at, at + 1, record.offset, path, build_id))
            frames += named
        if frames or backtrace.begin:
            stack = self._stack(Heading(line, tid=tid, signal=backtrace.signal), end, frames)
            yield LoggedStack(_with_places(stack, arch, unnamed), arch)

    def _of_fault(self, line: int, fault: Fault) -> Iterator[LoggedStack]:
        if (pc := fault.address) is None:
            return
        frames, mapping, unnamed = self._namer.of_fault(fault), fault.mapping, []
        if not frames:
            frames = (Frame(pc, Kind.CALL, Method.CONTEXT),)
            if mapping and mapping.holds(pc):
                frames = (frames[0]._replace(module=mapping.name),)
                stated = mapping.pc_offset
                offset = pc - mapping.start if stated is None else stated & fault.kernel.code_mask
                unnamed = [Mapping(pc, pc + 1, offset, f"/{mapping.name}")]
        heading = Heading(line, tid=fault.tid, comm=fault.comm, signal=fault.signal)
        stack = self._stack(heading, End.NO_STACK, frames)
        yield LoggedStack(_with_places(stack, None, unnamed), None)

    def _add_foreign(self, number: int, text: str) -> Iterator[LoggedStack]:
        writer = writer_of(text)
        report = self._reports.pop(writer, None) or _Report()
        if frame := glibc_frame(text) or self._numbered_frame(text, report):
            if report.listed and not report.is_continued_by(frame):
                yield from self._finish_report(report)
            report.first_line = report.first_line if report.listed else number
            report.listed.append(frame)
        else:
            heading = heading_after(report.heading, text, number)
            if heading or (report.listed and isinstance(report.listed[-1], Mention)):
                yield from self._finish_report(report)
            if heading:  # again, as the last one may have ended with its stack
                report.heading = heading_after(report.heading, text, number) or heading
        if report.listed or any(report.heading):
            self._reports[writer] = report

    def _numbered_frame(self, text: str, report: _Report) -> ReportedFrame | None:
        """One with no module counts only in a report: gdb and others print the like."""
        frame = reported_frame(text)
        if not frame or frame.number is None:
            return None
        return frame if frame.path or report.heading.line or report.listed else None

    def _finish_report(self, report: _Report) -> Iterator[LoggedStack]:
        listed, heading = report.listed, report.heading
        if not listed:
            return
        if isinstance(listed[0], Mention):  # glibc's have no heading
            heading = Heading()
        report.listed, report.heading = [], heading.after_its_stack()
        if heading.is_history:
            return
        chain, frames, arch = Chain(self._namer), list[Frame](), None
        for each in listed:
            if not each.path or (isinstance(each, ReportedFrame) and each.said.file):
                chain = Chain(self._namer)  # the sanitizer has had the binary itself
                frames.append(_as_said(each))
                continue
            named, said = chain.frames(each), _as_said(each)
            frames += named if named and (named[-1].function or not said.function) else [said]
            arch = arch or (chain.callee.arch if chain.callee else None)
        heading = heading._replace(line=heading.line or report.first_line)
        if arch and (signal := heading.signal) and (own := signals_on(arch).number(signal.name)):
            heading = heading._replace(signal=signal._replace(number=own))  # a sanitizer gives none
        stack = self._stack(heading, End.CALLCHAIN, _with_inlines_marked(frames))
        yield LoggedStack(stack, arch, heading.is_bystander)
