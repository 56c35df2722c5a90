"""What is called through a register that was loaded from an implicit GOT long before.

`Constants` knows a register by the first path that leads to an instruction. That would name one
of the callees of `(n ? f : g)()`, so a pointer that other paths could replace is not believed.
"""

from collections import defaultdict
from collections.abc import Sequence

from unspool.analysis.constants import Constants, Step
from unspool.analysis.listing import Line
from unspool.analysis.values import Evaluator, Kind, Value
from unspool.arch.instruction import Expression, Flow, loaded_from, registers_in
from unspool.arch.model import Call
from unspool.modules.analysed import AnalysedBinary


class _Spills:
    """What each word of the stack is ever given, and which word a register has come from."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._held = defaultdict[int, set[Value | None]](set)  # by offset
        self._origins: dict[int, set[int]] = {}  # by slot

    def note(self, step: Step) -> None:
        for store in step.instruction.stores:
            if (offset := self._offset(step, store.address)) is not None:
                self._held[offset].add(self._evaluator.value(step.state, store.value))
        for slot, term in step.instruction.writes:
            if (offset := self._offset(step, term)) is not None:
                self._held[offset].add(None)  # anything can be written through that pointer
            offset = self._offset(step, loaded_from(term))
            self._origins[slot] = self.origins(term) if offset is None else {offset}

    def origins(self, term: Expression | None) -> set[int]:
        """An address that it loads from does not count."""
        slots = () if loaded_from(term) else registers_in(term)
        return {offset for slot in slots for offset in self._origins.get(slot, ())}

    def never_change(self, offsets: set[int]) -> bool:
        return all(len(self._held[offset]) == 1 for offset in offsets)

    def _offset(self, step: Step, address: Expression | None) -> int | None:
        place = self._evaluator.value(step.state, address)
        return place.number if place and place.kind is Kind.STACK else None


def got_calls(binary: AnalysedBinary, lines: Sequence[Line]) -> dict[int, Call]:
    """For the calls and jumps in a function's listing that have no target yet, by address."""
    unnamed = {
        line.address
        for line in lines
        if line.flow in (Flow.CALL, Flow.JUMP) and not line.target and line.jump is None
    }
    if not unnamed:
        return {}
    own = range(lines[0].address + 2, lines[-1].address)  # a jump to there is no call

    def as_call(value: Value | None) -> Call | None:
        if not value or value.kind is Kind.STACK or value.is_upper:
            return None
        if value.kind is Kind.LOADED:
            return Call(slot=value.number)
        is_other = binary.is_code(value.number) and value.number not in own
        return Call(value.number) if is_other else None

    constants, joins = Constants(binary.analysis, lines), {line.jump for line in lines}
    spills, calls, origins = _Spills(constants.evaluator), {}, {}
    for step in constants.steps():
        line, instruction, state = step
        if line.address in joins:
            for slot in [slot for slot, value in state.registers.items() if as_call(value)]:
                del state.registers[slot]
        target = instruction.target
        if line.address in unnamed and (call := as_call(constants.evaluator.value(state, target))):
            calls[line.address], origins[line.address] = call, spills.origins(target)
        spills.note(step)
    return {at: call for at, call in calls.items() if spills.never_change(origins[at])}
