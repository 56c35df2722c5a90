"""The strings and imports that a function uses, by which one with no name can be recognised."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unspool.analysis.constants import Constants, Step
from unspool.analysis.listing import Line
from unspool.analysis.values import Evaluator, Kind, Value
from unspool.annotation.strings import Strings
from unspool.arch import Arch
from unspool.arch.instruction import Expression, Flow, Operation, loaded_from, registers_in
from unspool.arch.model import Call
from unspool.modules.analysed import AnalysedBinary
from unspool.symbolize.demangle import function_name

_LONGEST_INSTRUCTION = 16
_IMPORT = re.compile(r"(.+)@(?:plt|got)(?:\+0x\w+)?")  # ARM code enters a stub past its Thumb part


class Uses(NamedTuple):
    strings: list[str]
    imports: list[str]


def uses_of(binary: AnalysedBinary, lines: Sequence[Line]) -> Uses:
    """Each in the order of its first use. `lines` is a function's listing."""
    constants, targets = (
        Constants(binary.analysis, lines),
        {line.address: line.target for line in lines},
    )
    addresses = _Addresses(binary.arch, constants.evaluator, Strings(binary))
    for step in constants.steps():
        addresses.note(step)
        line = step.line
        is_unnamed = line.flow in (Flow.CALL, Flow.JUMP) and not line.target and line.jump is None
        # A loop may call through a pointer that was loaded before it.
        if is_unnamed and (slot := constants.slot_used(step)):
            targets[line.address] = _name_in(binary, constants.evaluator, slot)
        elif binary.got and (name := _fetched_for_a_call(binary, constants.evaluator, step)):
            targets[line.address] = name
    imports = (found[1] for name in targets.values() if name and (found := _IMPORT.fullmatch(name)))
    return Uses(list(dict.fromkeys(addresses.strings())), list(dict.fromkeys(imports)))


def _fetched_for_a_call(binary: AnalysedBinary, evaluator: Evaluator, step: Step) -> str | None:
    """Several paths may each load an import from an implicit GOT, and then share one call."""
    for _, term in step.instruction.writes:
        slot = evaluator.value(step.state, loaded_from(term))
        callee = binary.plt.through(slot.number) if slot and slot.kind is Kind.ADDRESS else None
        if slot and callee and callee.name in binary.plt.called_names:
            return binary.names.of_destination(Call(None, slot.number))
    return None


def _name_in(binary: AnalysedBinary, evaluator: Evaluator, slot: int) -> str | None:
    """PowerPC's TOC has slots that are relocated as any pointer in data is."""
    relocation = binary.relocations.at(slot) if evaluator.is_fixed(slot) else None
    if relocation and relocation.symbol:
        return f"{function_name(relocation.symbol)}@got"
    return binary.names.of_destination(Call(None, slot))


class _Addresses:
    """Those of read-only data that one function makes, and what it does with each.

    Text at one need not be a string of that function. A compiler reaches several objects from one
    *anchor*, at which any other function's string may lie:

        add x19, x0, :lo12:.LANCHOR0
        add x0, x19, #24
        bl  puts

    So an address that others are counted from, or that is read through, is a string only if it is
    also handed to another function. That also rules out tables that happen to look like text.
    """

    def __init__(self, arch: Arch, evaluator: Evaluator, strings: Strings) -> None:
        self._arch, self._evaluator, self._strings = arch, evaluator, strings
        self._arguments = [arch.slots[name] for name in arch.abi.arguments]
        self._first_made: dict[int, int] = {}  # by which instruction
        self._doubtful: set[int] = set()  # they may be mere numbers
        self._counted_from: dict[int, int] = {}  # another of them
        self._bases: set[int] = set()
        self._read: set[int] = set()
        self._handed_over: set[int] = set()
        # A string may start a page, and so look like the mere upper part of an address. If that is
        # put on the stack and never taken back, it is an argument.
        self._pages_stacked: set[int] = set()
        self._taken_back: set[int] = set()
        self._fresh: dict[int, int] = {}  # by slot: what it was given and has not been a base since

    def note(self, step: Step) -> None:
        if step.instruction.flow is Flow.NEXT:
            self._note_effects(step)
        else:
            self._note_branch(step)

    def strings(self) -> list[str]:
        made = sorted(self._first_made, key=self._first_made.__getitem__)
        return [text for at in made if (text := self._strings.at(at)) and self._is_string(at)]

    def _is_string(self, address: int) -> bool:
        """A linker lets "%s\\n" be the end of "%d: %s\\n", so an address may be within a string."""
        is_handed_over = address in self._handed_over or (
            address in self._pages_stacked and address not in self._taken_back
        )
        if self._counted_from.get(address) in self._read:  # as by an inlined strcmp, past the end
            return False
        if self._strings.starts_at(address):
            return is_handed_over or address not in self._bases
        if address in self._bases or address in self._counted_from:
            return False
        return address not in self._doubtful or (is_handed_over and not _is_round(address))

    def _note_effects(self, step: Step) -> None:
        _, instruction, state = step
        held = {
            slot: each for slot, each in state.registers.items() if each.number in self._first_made
        }
        base = self._note_bases(step, held) if held else None
        for slot, term in instruction.writes:
            self._fresh.pop(slot, None)
            if value := self._note_made(step, term, base):
                self._fresh[slot] = value.number
                if self._is_in_stack(step, loaded_from(term)):
                    self._taken_back.add(value.number)
        for store in instruction.stores:
            if not (value := self._note_made(step, store.value, None)):
                continue
            if not self._arguments:
                self._handed_over.add(value.number)  # there, arguments are pushed
            stored = self._evaluator.value(state, store.value)
            if stored and stored.is_upper and self._is_in_stack(step, store.address):
                self._pages_stacked.add(value.number)

    def _is_in_stack(self, step: Step, address: Expression | None) -> bool:
        place = self._evaluator.value(step.state, address)
        return bool(place and place.kind is Kind.STACK)

    def _note_made(self, step: Step, term: Expression | None, base: int | None) -> Value | None:
        line, evaluator = step.line, self._evaluator
        value = evaluator.value(step.state, term)
        if not value or not self._strings.may_hold(value.number):
            return None
        value = evaluator.made(step.state, term, line.address | line.mode) or value
        is_number = value.kind is Kind.NUMBER
        if value.kind is not Kind.ADDRESS and (evaluator.can_move or not is_number):
            return None
        if value.is_upper:  # it is the whole only if the rest happens to be 0
            self._bases.add(value.number)
        first = self._first_made.get(value.number)
        self._first_made[value.number] = min(first or line.address, line.address)
        if first is None and is_number:
            self._doubtful.add(value.number)
        if first is None and base and not loaded_from(term):
            self._counted_from[value.number] = base
        return value

    def _note_bases(self, step: Step, held: dict[int, Value]) -> int | None:
        """Those that it counts from or reads through. It returns one that is a whole address."""
        (line, instruction, state), arch = step, self._arch
        code = line.code.ljust(_LONGEST_INSTRUCTION, b"\0")
        accesses = arch.isa.decoder(arch).accesses(arch, code, line.address | line.mode)
        terms = [each.address for each in accesses]
        self._read.update(at.number for term in terms if (at := self._evaluator.value(state, term)))
        terms += [term for _, term in instruction.writes if term and not _is_copy(term)]
        whole = None
        for slot in _slots_in(terms) & held.keys():
            self._bases.add(held[slot].number)
            self._fresh.pop(slot, None)
            whole = whole if held[slot].is_upper else held[slot].number
        return whole

    def _note_branch(self, step: Step) -> None:
        line, instruction, state = step
        if instruction.flow is Flow.RETURN:
            slots = [self._arch.slots[self._arch.abi.result]]
        else:
            slots = self._arguments if instruction.flow is Flow.CALL or line.target else []
        for slot in slots:
            if (value := state.registers.get(slot)) and self._fresh.get(slot) == value.number:
                self._handed_over.add(value.number)


def _is_copy(term: Expression) -> bool:
    return term.operation is Operation.REGISTER and not term.addend


def _slots_in(terms: Iterable[Expression]) -> set[int]:
    return {slot for term in terms for slot in registers_in(term)}


def _is_round(number: int) -> bool:
    """As sizes, masks and timeouts are."""
    return number % 100 in (0, 99) or number % 256 in (0, 255)
