"""The threads of a stopped program, as text or as JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from unspool.arch import Arch
from unspool.frames import End, Frame, Kind, printable
from unspool.memo import Memo
from unspool.outputs.diagnosis import deadlock_lines, diagnosis_as_json, diagnosis_lines
from unspool.outputs.folding import folded
from unspool.outputs.script import frame_as_json, frame_as_text
from unspool.profile.crashes import Group
from unspool.profile.recursion import repeats
from unspool.stacks import Signal, Stack

if TYPE_CHECKING:
    from unspool.analysis.listing import Line

Fault = tuple[Frame, list["Line"]]  # a frame, and the code around it

_REGISTERS_PER_LINE = 4
_DEEP, _INNERMOST = 1000, 32  # frames: a group's stack is folded above so many, but for so many


def signal_as_json(signal: Signal | None) -> dict[str, Any] | None:
    if signal is None:
        return None
    return signal._asdict() | {"address": None if signal.address is None else hex(signal.address)}


def thread_as_json(stack: Stack, caller_first: bool, extra: Mapping[str, Any]) -> str:
    names = "pid", "tid", "comm", "time_ns", "cpu", "event", "period", "source"
    fields = {name: getattr(stack, name) for name in names}
    fields |= {"command": stack.command, "signal": signal_as_json(stack.signal)}
    fields |= {**diagnosis_as_json(stack), "end": stack.end, **extra}
    if stack.python_end:
        fields["python_end"] = stack.python_end
    frames = map(Memo(frame_as_json).__getitem__, stack.frames[:: -1 if caller_first else 1])
    return f'{json.dumps(fields)[:-1]}, "frames": [{", ".join(frames)}]}}\n'


def _without(stack: Stack, gaps: Sequence[range]) -> Stack:
    frames = list(stack.frames)
    for gap in reversed(gaps):
        del frames[gap.start : gap.stop]
    return replace(stack, frames=tuple(frames))


def alike(stacks: Iterable[Stack]) -> list[list[Stack]]:
    """The threads by their stacks, in the order of each group's first."""
    groups: dict[object, list[Stack]] = {}
    for stack in stacks:
        places = tuple(f if f.kind is Kind.PYTHON else f.address for f in stack.frames)
        key = stack.signal, stack.waits_for, stack.end, stack.python_end, places
        groups.setdefault(key, []).append(stack)
    return list(groups.values())


def heading(group: Sequence[Stack]) -> str:
    names = (
        f"{'?' if s.tid is None else s.tid}" + (f" ({s.comm})" if s.comm else "") for s in group
    )
    line = f"Thread{'s' * (len(group) > 1)} {', '.join(names)}"
    if signal := group[0].signal:
        line += f": {signal.name}" + ("" if signal.address is None else f" at {signal.address:#x}")
    return printable(line)


def frame_lines(
    frames: Sequence[Frame], end: End, caller_first: bool, all_in: str = "--json"
) -> list[str]:
    """Numbered from the innermost, with recursion folded."""
    lines = [
        f"  ... {row}" if isinstance(row, str) else f"  #{row:<3}{frame_as_text(frames[row])}"
        for row in folded(frames, all_in)
    ]
    if end is not End.OUTERMOST:
        lines.append(f"  {'':20} [end: {end}]")
    return lines[:: -1 if caller_first else 1]


def python_end_lines(stack: Stack) -> list[str]:
    return [f"  {'':20} [Python frames end: {stack.python_end}]"] if stack.python_end else []


def register_lines(registers: Mapping[str, int], word: int) -> Iterator[str]:
    cells = [f"{name:>8} {value:0{2 * word}x}" for name, value in registers.items()]
    for at in range(0, len(cells), _REGISTERS_PER_LINE):
        yield " ".join(cells[at : at + _REGISTERS_PER_LINE])


def _fault_lines(frame: Frame, code: "list[Line]") -> list[str]:
    from unspool.outputs.rules import listing_lines

    title = f"  {frame.label}, at the addresses of {frame.module_name}:"
    return [title, *listing_lines(code, frame.module_address or 0)]


@dataclass(frozen=True)
class View:
    as_json: bool
    registers: bool = False
    caller_first: bool = False
    disassemble: bool = False

    def threads(
        self, arch: Arch | None, stacks: Sequence[Stack], fault: Fault | None
    ) -> Iterator[str]:
        """Those of one program. `fault` is the first's. A log may not tell `arch`."""
        if self.as_json:
            for n, stack in enumerate(stacks):
                extra = self._extras(stack, None if n else fault)
                yield thread_as_json(stack, self.caller_first, extra)
            return
        count = f"{len(stacks)} thread{'s' * (len(stacks) > 1)}"
        pid = "" if stacks[0].pid is None else f", pid {stacks[0].pid}"
        facts = f"{arch.name if arch else ''}{pid}, {count}".removeprefix(", ")
        yield printable(f"{stacks[0].source}: {facts}") + "\n"
        yield printable(f"Command: {stacks[0].command}") + "\n\n" if stacks[0].command else "\n"
        yield from (f"{line}\n" for line in deadlock_lines(stacks))
        groups = [[stack] for stack in stacks] if self.registers else alike(stacks)
        for n, group in enumerate(groups):
            first = group[0]
            lines = [heading(group), *diagnosis_lines(first)]
            lines += frame_lines(first.frames, first.end, self.caller_first)
            lines += python_end_lines(first)
            if self.registers and arch and first.snapshot:
                lines += ["", *register_lines(first.snapshot.registers, arch.word)]
            if fault and not n:
                lines += ["", *_fault_lines(*fault)]
            yield "\n".join(lines) + "\n\n"

    def _extras(self, stack: Stack, fault: Fault | None) -> dict[str, Any]:
        extras: dict[str, Any] = {}
        if self.registers and stack.snapshot:
            extras["registers"] = {name: hex(v) for name, v in stack.snapshot.registers.items()}
        if fault:
            from unspool.outputs.rules import instruction_as_json

            _, lines = fault
            extras["code"] = [
                {"module_address": hex(line.address), **instruction_as_json(line)} for line in lines
            ]
        return extras

    def group_as_json(self, group: Group, sources: Iterable[str]) -> Iterator[str]:
        """`sources` are all of its dumps, which may be more than memory holds."""
        first = group.thread
        gaps = list(repeats(first.frames, _INNERMOST)) if len(first.frames) > _DEEP else []
        fields = {
            "signature": group.signature,
            "count": group.count,
            "sources": [],
            "builds": [build._asdict() for build in group.builds],
            "first_time": group.first_time and group.first_time.isoformat(),
            "last_time": group.last_time and group.last_time.isoformat(),
            "depth": len(first.frames),
            "left_out": [{"from": gap.start, "count": len(gap)} for gap in gaps],
        }
        line = thread_as_json(_without(first, gaps), self.caller_first, fields)
        head, key, tail = line.partition('"sources": [')  # in a name, the quotes are escaped
        yield head + key
        yield from (", " * (n > 0) + json.dumps(source) for n, source in enumerate(sources))
        yield tail

    def group_as_text(self, group: Group) -> str:
        first, others = group.thread, group.count - len(group.sources)
        named = ", ".join(group.sources) + f" and {others} more" * (others > 0)
        lines = [f"{group.count} x {group.signature}", f"  {printable(named)}"]
        lines += diagnosis_lines(first)
        lines += frame_lines(first.frames, first.end, self.caller_first, "--json without --group")
        lines += python_end_lines(first)
        return "\n".join(lines) + "\n\n"
