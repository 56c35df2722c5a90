"""Tells a tail call from a jump within a function, in code with neither symbols nor FDEs."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, offset_from
from unspool.modules.analysed import AnalysedBinary
from unspool.trace.translation import Block

_LONGEST_GAP = 256  # of literals and padding after a function


def _backward(arch: Arch, path: Iterable[Block]) -> Iterator[Instruction]:
    """A delay slot comes by itself, and then again as a part of its branch."""
    following = None
    for block in path:
        starts = block.translation.starts()
        if block.ending.annuls and following == block.end:
            starts.pop()
        for at in reversed(starts):
            if instruction := block.translation.instruction(arch, at, block.pointer):
                yield instruction
        following = block.address


def _starts_between(binary: AnalysedBinary, source: int, target: int) -> bool:
    """Whether a function is known to start after `source`, and no later than `target`."""
    indexed = binary.exidx.starts
    span = next(binary.starts.spans_before(target), None)
    in_index = bisect_right(indexed, source) < bisect_right(indexed, target)
    return in_index or span is None or span.start > source


def _is_gap(
    binary: AnalysedBinary, start: int, end: int, mode: int, literals: dict[int, int]
) -> bool:
    decoder = binary.decoder
    while 0 < end - start < _LONGEST_GAP:
        padding = None if start in literals else decoder.at(start + mode)
        if not (size := padding.size if padding and padding.idle else literals.get(start)):
            return False
        start += size
    return start == end


def is_tail_call(
    binary: AnalysedBinary, start: int, path: Iterable[Block], jump: Block, to: Block
) -> bool:
    """`path` leads back from the `jump` to the function's `start`, by blocks that have run."""
    arch, target = binary.arch, to.spot.address
    height: int | None = 0  # of the stack pointer at the jump, above that before an instruction
    has_dropped, literals = False, dict[int, int]()
    for instruction in _backward(arch, path):
        literals.update(instruction.literals)
        if instruction.flow is Flow.CALL and not has_dropped:
            return False
        is_plain = instruction.flow is Flow.NEXT and not instruction.delay_slot
        if is_plain and arch.sp in (writes := dict(instruction.writes)):
            step = offset_from(arch.sp, writes[arch.sp])
            if not has_dropped and step is not None and step < 0:
                return False
            has_dropped, height = True, None if height is None or step is None else height + step
    if height:
        return False
    if jump.ending.conditional:  # as to a cold part
        return binary.starts.is_entry(to.pointer)
    if target < start or (has_dropped and height == 0):
        return True
    if _starts_between(binary, jump.spot.address, target):
        return True
    after = jump.end_spot.address
    return bool(jump.ending.target) and _is_gap(binary, after, target, jump.mode, literals)
