from typing import NamedTuple

from unspool.analysis.decoder import Decoder

class Jump(NamedTuple):
    address: int
    target: int | None  # None if it is indirect
    slot: int | None  # the pointer that it goes through, if the instruction names it

def jumps_out(decoder: Decoder, start: int, end: int) -> list[Jump] | None:
    """With every indirect one. None if these bytes are not a whole number of instructions, or
    if the interpreter may know where one leads, as after `mov f@GOTPCREL(%rip),%rax`.
    """
