"""The instruction at which a thread was stopped, worked out on its registers."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from unspool.arch.instruction import Expression, Flow, Instruction, offset_from
from unspool.diagnosis.addresses import Addresses
from unspool.diagnosis.evaluation import evaluated
from unspool.diagnosis.process import Activation, Process
from unspool.walk.site import Site


class Access(NamedTuple):
    address: int
    writes: bool | None = None  # None if we lack the instruction
    size: int = 1  # at least
    is_of_frame: bool = False  # it is a constant away from the stack pointer, or a push

    def __str__(self) -> str:
        action = {True: "a write to", False: "a read of", None: "an access to"}[self.writes]
        return f"{action} {self.address:#x}"


def _mode(site: Site | None) -> bool:
    """Whether it is in Thumb or MIPS16. Where the registers do not say, the code around it does."""
    if not (
        site and site.thumb is None and site.arch.isa.thumb_flag and site.binary and site.place
    ):
        return bool(site and site.thumb)
    analysis, place = site.binary.analysis, site.place
    modes = [bool(pointer & 1) for pointer in analysis.modes.pointers_to(place)]
    return next((mode for mode in modes if analysis.find(place._replace(thumb=mode))), modes[0])


class Stopped:
    """`frames` begin with the one that was stopped, of which all registers are known."""

    def __init__(self, process: Process, frames: Sequence[Activation]) -> None:
        self.process, self.arch, self.frames = process, process.arch, frames
        self.registers, self.pc = frames[0].registers, frames[0].frame.address
        self.addresses = Addresses(process, frames)

    @cached_property
    def pointer(self) -> int:
        """To the instruction that can have faulted.

        A branch cannot. When the one in its delay slot does, Linux gives the branch's address.
        """
        pointer = self.pc | _mode(self.frames[0].site)
        branch = self.process.instruction_at(pointer) if self.arch.isa.delay_slots else None
        return (
            pointer + branch.size - branch.delay_slot if branch and branch.delay_slot else pointer
        )

    @cached_property
    def code(self) -> bytes:
        """Empty if we lack it."""
        return self.process.code_at(self.pointer & self.arch.code_mask)

    @cached_property
    def instruction(self) -> Instruction | None:
        return self.process.instruction_at(self.pointer)

    def flows(self, *kinds: Flow) -> bool:
        return bool(self.instruction and self.instruction.flow in kinds)

    def value(self, value: Expression | None) -> int | None:
        return evaluated(value, self.arch, self.registers, self.process.word)

    @cached_property
    def accesses(self) -> list[Access]:
        arch = self.arch
        if not self.instruction:
            return []
        moves_sp = any(write.slot == arch.sp for write in self.instruction.writes)
        found = []
        for place, writes, size in arch.isa.decoder(arch).accesses(arch, self.code, self.pointer):
            is_of_frame = (writes and moves_sp) or offset_from(arch.sp, place) is not None
            if (address := self.value(place)) is not None:
                found.append(Access(address, writes, size, is_of_frame))
        return found
