"""Where a call or a jump goes, as far as the instructions just before it tell."""

from collections.abc import Iterable, Mapping
from itertools import islice

from unspool.analysis.analysis import Analysis
from unspool.analysis.formulas import substituted
from unspool.arch.instruction import (
    Expression,
    Flow,
    Instruction,
    direct,
    loaded_from,
    registers_in,
)
from unspool.arch.model import Call

_LOOK_BACK = 16  # instructions


def destination(
    analysis: Analysis,
    branch: Instruction,
    before: Iterable[int],
    fixed: Mapping[int, Expression | None],
) -> Call:
    """`before` is the pointers to the instructions that must have run before it, the latest first.

    The target can take several instructions to make, as in `auipc t1, 0x12; jr 8(t1)`, or in
    `adrp x1, got; ldr x1, [x1, #8]; blr x1`, which goes through a slot.
    `fixed` has the registers that never change.
    """
    decoder, got = analysis.decoder, analysis.binary.got
    value, mask = branch.target, decoder.arch.address_mask
    needed = set(registers_in(value))
    for pointer in islice(before, _LOOK_BACK if needed else 0):
        earlier = decoder.at(pointer)
        if not earlier or earlier.flow is not Flow.NEXT or earlier.conditional:
            break
        if written := {slot: new for slot, new in earlier.writes if slot in needed}:
            value = substituted(substituted(value, written), fixed)
            needed = set(registers_in(value))
            if not needed or loaded_from(loaded_from(value)):
                break
    target, slot = direct(value), direct(loaded_from(value))
    if got and value and slot and slot in got.constants:  # that may be a page, to which it adds
        target, slot = got.word_at(slot) + value.addend, None
    return Call(target and target & mask, slot and slot & mask)
