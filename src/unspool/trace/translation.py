"""What both feeds tell of a block of code, and how such a block ends."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from unspool.analysis.starts import Span
from unspool.arch import Arch
from unspool.arch.instruction import Instruction
from unspool.modules.analysed import AnalysedBinary
from unspool.trace.linkage import Linkage
from unspool.trace.tracker import Exit


class Translation(NamedTuple):
    """Instructions that QEMU runs as one. Only the last can branch, or the one before a slot."""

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

    def instruction(self, arch: Arch, start: int, pointer: int) -> Instruction | None:
        """`start` is one of `starts()`, and `pointer` is to the block."""
        return arch.isa.decoder(arch).instruction(arch, self.code[start:], pointer + start)

    def ends_in_system_call(self, arch: Arch) -> bool:
        mode, *_ = arch.isa.fitting_modes(self.address, self.sizes, self.code)
        last = self.instruction(arch, sum(self.sizes[:-1]), self.address + mode)
        return bool(last and last.system_call)


class Ending(NamedTuple):
    exit: Exit
    conditional: bool = False
    target: int = 0  # an address, if the branch is direct
    target_mode: int = 0
    # Where the branch lies from the block's start, or else the last instruction. It is negative if
    # the block is a delay slot that has been parted from its branch.
    at: int = 0
    annuls: bool = False  # the slot runs only if the branch is taken
    awaits_slot: bool = False  # the branch's slot is the next block


@dataclass(eq=False)
class File:
    binary: AnalysedBinary
    path: str  # as the program knows it

    @cached_property
    def linkage(self) -> Linkage:
        return Linkage(self.binary)

    @cached_property
    def has_dwarf(self) -> bool:
        return self.binary.debug.has(".debug_info")

    @cached_property
    def has_lines(self) -> bool:
        """Most libraries have none, and are spared all that `binary.names` sets up."""
        return self.has_dwarf or bool(self.binary.go)


class Spot(NamedTuple):
    """An address in a file's own terms, or else one at run time."""

    file: File | None
    address: int

    def plus(self, offset: int) -> "Spot":
        return Spot(self.file, self.address + offset)


@dataclass(slots=True)
class Block:
    """A Translation, with what has been learned of it. The tracker copies what it needs."""

    translation: Translation
    address: int  # at run time
    end: int
    spot: Spot  # the same two, in its file
    end_spot: Spot
    mode: int  # see modes.py
    ending: Ending
    site: int  # a number that the blocks which end with one instruction share
    span: Span | None  # the symbol or FDE around it
    previous: int  # the block before it in its function, when it first ran
    lead_in: int  # how many of its bytes are a linker's, and lie before its function
    function: int = 0
    traits: int = 0  # that function's
    entry: bool = False  # to that function

    @property
    def pointer(self) -> int:
        """To it, in its file."""
        return self.spot.address + self.mode
