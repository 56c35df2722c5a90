"""The jumps by which a function leaves, where its table and a search of its bytes show them.

Nearly every profile asks this of hundreds of functions, and interpreting one takes fifty times
as long.
"""

from unspool.analysis.starts import Starts
from unspool.binary.call_frames import CallFrames
from unspool.binary.image import Binary
from unspool.table.form import Exit

_WORTH_INTERPRETING = 4096  # bytes; in a longer function a doubtful jump is taken for a real one


def plain_exits(
    binary: Binary, frames: CallFrames, starts: Starts, start: int
) -> list[Exit] | None:
    """None if only the interpreter can tell."""
    arch = binary.arch
    if not arch.isa.possible_jumps:
        return None
    span, unknown = starts.stated(start), Exit(start, None, None, frameless=True)
    if binary.is_jit_builtin(start):  # nearly all dispatch
        return [unknown]
    if not span or span.start != start or frames.span(start) != span[:2]:
        return None

    at_entry = next(n for n, slot in arch.dwarf_slots.items() if slot == arch.sp), arch.word

    def is_frameless(address: int) -> bool:
        found = next(filter(None, (table.row(address) for table in frames.tables())), None)
        return found is not None and found[0][:2] == at_entry

    if not is_frameless(start):
        return None
    exits, passed = [], start
    for jump in arch.isa.possible_jumps(binary.read(start, span.end - start), start):
        target = jump.target
        if target is not None and start <= target < span.end:
            continue
        if target is not None and jump.far:
            if binary.is_code(target):
                if jump.start < passed:  # one of the two is no instruction
                    return None
                exits.append(Exit(start, target, None, is_frameless(jump.start)))
                passed = jump.end
        elif jump.start < passed:
            continue
        elif (target is None or starts.stated(target)) and is_frameless(jump.start):
            if span.end - start <= _WORTH_INTERPRETING:
                return None
            exits.append(unknown)
    return exits
