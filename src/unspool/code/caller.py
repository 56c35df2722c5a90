"""Between Rules and abstract states.

A Caller says what the caller's registers were, in the abstract machine's terms. Applying a
known Rule to a state gives the Caller; finding the Caller's values in any state gives its Rule.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from unspool.code.state import Known, Machine, State, Value, is_loaded
from unspool.frames import Method
from unspool.rule import CFA, EXPRESSION, Location, Rule


class Caller(NamedTuple):
    sp: Value
    return_address: Value
    preserved: tuple[Value, ...]  # as in Arch.preserved

    def agrees(self, other: "Caller") -> bool:
        return self[:2] == other[:2]


def caller_by(machine: Machine, rule: Rule, state: State) -> Caller:
    cfa: Value = None

    def value(location: Location | None) -> Value:
        if location is None or location.base == EXPRESSION:
            return None
        base = cfa if location.base == CFA else state.registers[location.base]
        found = machine.plus(base, location.offset)
        return machine.plus(machine.load(state, found) if location.load else found, location.addend)

    cfa, saved = value(rule.cfa), dict(rule.saved)
    preserved = tuple(
        None if rule.lost >> slot & 1 else value(saved.get(slot) or Location(slot))
        for slot in machine.arch.preserved
    )
    return Caller(cfa, value(rule.return_address), preserved)


class RuleFinder:
    """Finds one Caller in many states."""

    def __init__(self, machine: Machine, caller: Caller) -> None:
        self._machine, self._arch, self._caller = machine, machine.arch, caller
        arch = machine.arch
        self._wanted = list(zip(arch.preserved, caller.preserved, strict=True))
        if arch.link is not None:
            self._wanted.append((arch.link, caller.return_address))
        others = (slot for slot in range(len(arch.registers)) if slot != arch.sp)
        self._order = list(dict.fromkeys((arch.sp, *arch.frame_pointers, *arch.preserved, *others)))
        self._found: dict[Any, tuple[Rule, ...]] = {}

    def rules(self, state: State) -> tuple[Rule, ...]:
        """Equivalent Rules, of which the later need other registers. None if the Caller is lost."""
        registers = state.registers
        key = (
            id(state.slots),
            registers[self._arch.sp],
            *[registers[s] == v for s, v in self._wanted],
        )
        if rules := self._found.get(key):
            return rules
        rules = tuple(filter(None, (self._rule(state, cfa) for cfa in self._bases(state))))
        if all(self._is_usual(rule) for rule in rules):
            self._found[key] = rules
        return rules

    def _is_usual(self, rule: Rule) -> bool:
        """Whether it is the Rule for every state with the same key."""
        usual = (CFA, self._arch.sp, self._arch.link)
        used = (rule.cfa, rule.return_address, *(location for _, location in rule.saved))
        return all(location and location.base in usual for location in used)

    def _bases(self, state: State) -> Iterator[Location]:
        sp = self._caller.sp
        assert sp
        if direct := self._address(state, sp):
            yield direct
            if direct.base == self._arch.sp:
                return
        for address, held in self._memory(state, sp):
            if at := self._address(state, address):
                yield at._replace(load=True, addend=sp[1] - held[1])
                return

    def _memory(self, state: State, value: Known) -> list[tuple[Known, Known]]:
        """The words with the same base as `value`."""
        base = value[0]
        found = [(address, held) for address, held in state.slots.items() if held[0] == base]
        if is_loaded(value) and base not in state.slots:
            found.append((base, (base, 0)))
        return sorted(found, key=lambda pair: -pair[0][1])

    def _address(self, state: State, value: Known) -> Location | None:
        for slot in self._order:
            held = state.registers[slot]
            if held and held[0] == value[0]:
                return Location(slot, value[1] - held[1])
        return None

    def _rule(self, state: State, cfa: Location) -> Rule | None:
        return_address = self._find(state, self._caller.return_address, self._arch.link)
        if return_address is None:
            return None
        saved, lost = [], 0
        for slot, value in zip(self._arch.preserved, self._caller.preserved, strict=True):
            if value is None or state.registers[slot] != value:
                if location := self._find(state, value, None):
                    saved.append((slot, location))
                else:
                    lost |= 1 << slot
        return Rule(Method.CODE, cfa, return_address, tuple(saved), lost)

    def _find(self, state: State, value: Value, home: int | None) -> Location | None:
        """Its own register, the stack, another register, or else below the stack pointer."""
        if value is None:
            return None
        if home is not None and state.registers[home] == value:
            return Location(home)
        sp, cfa, below = state.registers[self._arch.sp], self._caller.sp, None
        assert sp and cfa
        for address, held in self._memory(state, value):
            if address[0] == cfa[0]:
                at: Location | None = Location(CFA, address[1] - cfa[1])
            else:
                at = self._address(state, address)
            if at and held == value:
                if address[0] != sp[0] or address[1] >= sp[1]:
                    return at._replace(load=True)
                below = below or at._replace(load=True)
        if value in state.registers:
            return Location(state.registers.index(value))
        return below
