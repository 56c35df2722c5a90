"""Where a call or a jump goes, as far as its own function's code tells."""

from collections.abc import Sequence

from unspool.analysis.decoder import Decoder
from unspool.analysis.formulas import substituted
from unspool.arch.instruction import Expression, Flow, direct, loaded_from
from unspool.arch.model import Call

_LOOK_BACK = 16  # instructions


class Destinations:
    """`function` is the code pointers of a function's instructions, in order."""

    def __init__(self, decoder: Decoder, function: Sequence[int]) -> None:
        self._decoder = decoder
        decoded = {at: each for at in function if (each := decoder.at(at))}
        joins = {to for each in decoded.values() for to in (direct(each.target), *each.cases)}
        # For each instruction that only the one before it leads to, that one.
        self._previous = {
            at + each.size: at
            for at, each in decoded.items()
            if each.flow is Flow.NEXT and not each.conditional and at + each.size not in joins
        }

    def of(self, pointer: int) -> Call | None:
        """None if the instruction neither calls nor jumps.

        The target can take several instructions to make, as in `auipc t1, 0x12; jr 8(t1)`, or in
        `adrp x1, got; ldr x1, [x1, #8]; blr x1`, which goes through a slot.
        """
        instruction, mask = self._decoder.at(pointer), self._decoder.arch.address_mask
        if not instruction or instruction.flow not in (Flow.CALL, Flow.JUMP):
            return None
        value = substituted(instruction.target, self._registers_before(pointer))
        target, slot = direct(value), direct(loaded_from(value))
        return Call(target and target & mask, slot and slot & mask)

    def _registers_before(self, pointer: int) -> dict[int, Expression | None]:
        run: list[int] = []
        while pointer in self._previous and len(run) < _LOOK_BACK:
            run.append(pointer := self._previous[pointer])
        registers: dict[int, Expression | None] = {}
        for instruction in filter(None, map(self._decoder.at, reversed(run))):
            registers |= {slot: substituted(new, registers) for slot, new in instruction.writes}
        return registers
