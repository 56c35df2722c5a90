"""The threads of a stopped program, as text or as JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from unspool.frames import End, Frame, printable
from unspool.memo import Memo
from unspool.outputs.script import frame_as_json, frame_as_text
from unspool.profile.recursion import runs
from unspool.stacks import Signal, Stack

_REGISTERS_PER_LINE = 4


def signal_as_json(signal: Signal | None) -> dict[str, Any] | None:
    if signal is None:
        return None
    return signal._asdict() | {"address": None if signal.address is None else hex(signal.address)}


def thread_as_json(stack: Stack, caller_first: bool, extra: Mapping[str, Any]) -> str:
    names = "pid", "tid", "comm", "time_ns", "cpu", "event", "period", "source"
    fields = {name: getattr(stack, name) for name in names}
    fields |= {"signal": signal_as_json(stack.signal), "end": stack.end, **extra}
    frames = map(Memo(frame_as_json).__getitem__, stack.frames[:: -1 if caller_first else 1])
    return f'{json.dumps(fields)[:-1]}, "frames": [{", ".join(frames)}]}}\n'


def alike(stacks: Iterable[Stack]) -> list[list[Stack]]:
    """The threads by their stacks, in the order of each group's first."""
    groups: dict[object, list[Stack]] = {}
    for stack in stacks:
        addresses = tuple(frame.address for frame in stack.frames)
        groups.setdefault((stack.signal, stack.end, addresses), []).append(stack)
    return list(groups.values())


def heading(group: Sequence[Stack]) -> str:
    names = (
        f"{'?' if s.tid is None else s.tid}" + (f" ({s.comm})" if s.comm else "") for s in group
    )
    line = f"Thread{'s' * (len(group) > 1)} {', '.join(names)}"
    if signal := group[0].signal:
        line += f": {signal.name}" + ("" if signal.address is None else f" at {signal.address:#x}")
    return printable(line)


def frame_lines(frames: Sequence[Frame], end: End, caller_first: bool) -> list[str]:
    """Numbered from the innermost, with recursion folded."""
    lines = []
    for start, length, times in runs(frames):
        lines += [f"  #{n:<3}{frame_as_text(frames[n])}" for n in range(start, start + length)]
        if times > 1:
            which = "this frame repeats" if length == 1 else f"these {length} frames repeat"
            lines.append(
                f"  ... {which} {times - 1:,} more times, to #{start + length * times - 1}"
            )
    if end is not End.OUTERMOST:
        lines.append(f"  {'':20} [end: {end}]")
    return lines[:: -1 if caller_first else 1]


def register_lines(registers: Mapping[str, int], word: int) -> Iterator[str]:
    cells = [f"{name:>8} {value:0{2 * word}x}" for name, value in registers.items()]
    for at in range(0, len(cells), _REGISTERS_PER_LINE):
        yield " ".join(cells[at : at + _REGISTERS_PER_LINE])
