"""What both feeds tell of a block of code, and how such a block ends."""

from itertools import accumulate
from typing import NamedTuple

from unspool.analysis.lifted import decode
from unspool.analysis.starts import Span
from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, constant, direct
from unspool.modules.analysed import AnalysedBinary
from unspool.trace.tracker import Exit

_PADDING = bytes(16)


class Translation(NamedTuple):
    """Instructions that QEMU runs as one. Only the last can branch."""

    address: int
    sizes: bytes  # of each instruction
    code: bytes
    path: str | None  # of the file that it was mapped from, on this machine
    offset: int

    @property
    def end(self) -> int:
        return self.address + sum(self.sizes)

    def starts(self) -> list[int]:
        """Of each instruction, from the block's."""
        return list(accumulate(self.sizes[:-1], initial=0))

    def ends_in_system_call(self, arch: Arch) -> bool:
        thumb = bool(arch.isa.thumb_flag) and self.sizes[-1] == 2
        last = arch.isa.screen(arch, self.code[-self.sizes[-1] :] + _PADDING, thumb)
        return isinstance(last, Instruction) and last.system_call

    def can_be_thumb(self) -> bool:
        wide = (self.code[at + 1 : at + 2] >= b"\xe8" for at in self.starts())
        return all((size == 4) == is_wide for size, is_wide in zip(self.sizes, wide, strict=True))

    def can_be_arm(self) -> bool:
        return not self.address & 2 and 2 not in self.sizes


class Ending(NamedTuple):
    exit: Exit
    target: int = 0  # a code pointer, if the branch is direct
    conditional: bool = False


class File(NamedTuple):
    binary: AnalysedBinary
    path: str  # as the program knows it


class Spot(NamedTuple):
    """An address in a file's own terms, or else one at run time."""

    file: File | None
    address: int

    def plus(self, offset: int) -> "Spot":
        return Spot(self.file, self.address + offset)


class Block(NamedTuple):
    """A Translation, with what has been learned of it."""

    translation: Translation
    spot: Spot
    thumb: bool
    ending: Ending
    span: Span | None  # the symbol or FDE around it
    previous: int  # the block before it in its function, when it first ran
    function: int = 0
    entry: bool = False

    @property
    def end(self) -> Spot:
        return self.spot.plus(sum(self.translation.sizes))


def ending(arch: Arch, block: Translation, thumb: bool) -> Ending:
    if not block.code:  # QEMU plays a routine of the kernel's
        return Ending(Exit.RETURN)
    starts, pointer = block.starts(), block.address | thumb
    last = decode(arch, block.code[starts[-1] :], pointer + starts[-1])
    # QEMU 7.2 lists a part of an x86 instruction that it then leaves to the next block.
    if not last or last.size != block.sizes[-1] or last.flow in (Flow.NEXT, Flow.STOP):
        return Ending(Exit.NEXT)
    conditional, calls = last.conditional or last.predicate is not None, last.flow is Flow.CALL
    if (target := direct(last.target)) is not None:
        return Ending(Exit.CALL if calls else Exit.JUMP, target & arch.address_mask, conditional)
    if arch.link and starts[1:] and not calls:  # ARM's `mov lr, pc` makes a call of a jump
        code = block.code[starts[-2] :] + _PADDING
        before = arch.isa.screen(arch, code, pointer + starts[-2])
        links = ((arch.link, constant(block.end | thumb)),)
        calls = isinstance(before, Instruction) and before.writes == links
    if calls and last.reads_link and not starts[1:]:  # the `blrl` in PowerPC's old GOT
        return Ending(Exit.RETURN)
    other = Exit.RETURN if last.flow is Flow.RETURN else Exit.INDIRECT_JUMP
    return Ending(Exit.INDIRECT_CALL if calls else other, 0, conditional)
