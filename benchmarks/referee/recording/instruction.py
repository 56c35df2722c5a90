"""The few facts about one instruction that the shadow stack needs."""

from typing import NamedTuple


class Instruction(NamedTuple):
    size: int  # on x86, known for system calls and direct jumps only; otherwise 0
    system_call: bool = False
    indirect: bool = False  # if it jumps, the target comes from a register or from memory
    pushes_return: bool = False  # an x86 call
    reads_pc: bool = False  # sets the link register, but is no call
    reserves: bool = False  # a PowerPC load-and-reserve
    jumps_to_next: bool = False  # an unconditional jump, though the pc does not show it
    # Only MIPS has the rest. There a branch's size includes its delay slot.
    slot: int = 0  # how far after a branch its delay slot lies; 0 if it has none
    likely: bool = False  # the slot is skipped unless the branch is taken
    links: bool = False  # it writes the link register, whether it is taken or not
    enters_binder: bool = False  # it links, but is a jump

    def jumped(self, at: int, to: int) -> bool:
        """Whether it was a taken branch, given that it moved the pc from at to to."""
        if not self.size:
            return self.indirect
        return self.jumps_to_next or to != at + self.size
