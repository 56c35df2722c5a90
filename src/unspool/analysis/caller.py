"""Between Rules and abstract states.

A Caller says what the caller's registers were, in the abstract machine's terms. Applying a
known Rule to a state gives the Caller; finding the Caller's values in any state gives its Rule.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from unspool.analysis.state import Known, Machine, State, Value, is_loaded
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


def is_possible(machine: Machine, caller: Caller) -> bool:
    """Whether its frame can have existed at the start, unlike one that longjmp makes."""
    sp, address, stack, arch = caller.sp, caller.return_address, machine.stack, machine.arch
    if not sp or not address or address[1] or not sp[0] or not address[0]:
        return False
    if is_loaded(sp):
        if sp[0][0] not in (stack, *(slot + 1 for slot in arch.frame_pointers)):
            return False
    elif sp[0] < 0 or (sp[0] == stack and sp[1] < 0):
        return False
    if not is_loaded(address):
        return arch.link is not None and address[0] > 0
    base, offset = address[0]
    return bool(offset >= 0 if base == stack else base == sp[0])


class RuleFinder:
    """Finds one Caller in many states.

    Blocks that the interpreter has not seen, such as a switch's cases, may lead into these
    states. So a Rule rests on what they must keep too: the frame pointer, if `pointers` names
    one, before the stack pointer; and a saved register's slot before the register.
    """

    def __init__(self, machine: Machine, caller: Caller, pointers: tuple[int, ...]) -> None:
        self._machine, self._arch, self._caller = machine, machine.arch, caller
        arch, self._pointers = machine.arch, pointers
        self._wanted = list(zip(arch.preserved, caller.preserved, strict=True))
        if arch.link is not None:
            self._wanted.append((arch.link, caller.return_address))
        every = range(len(arch.isa.registers))
        self._order = list(dict.fromkeys((arch.sp, *arch.frame_pointers, *arch.preserved, *every)))
        self._found: dict[Any, tuple[Rule, ...]] = {}

    def rules(self, state: State) -> tuple[Rule, ...]:
        """Equivalent Rules that need different registers. None at all if the Caller is lost."""
        registers = state.registers
        key = (
            id(state.slots),
            state.restored,
            registers[self._arch.sp],
            *[registers[slot] for slot in self._pointers],
            *[registers[slot] == value for slot, value in self._wanted],
        )
        if rules := self._found.get(key):
            return rules
        rules = tuple(filter(None, (self._rule(state, cfa) for cfa in self._bases(state))))
        link = self._arch.link
        if rules and link is not None and registers[link] == self._caller.return_address:
            rules = tuple(dict.fromkeys([*rules, rules[0]._replace(return_address=Location(link))]))
        if all(self._is_usual(rule) for rule in rules):
            self._found[key] = rules
        return rules

    def _is_usual(self, rule: Rule) -> bool:
        """Whether it is the Rule for every state with the same key."""
        usual = (CFA, self._arch.sp, self._arch.link, *self._pointers)
        used = (rule.cfa, rule.return_address, *(location for _, location in rule.saved))
        return all(location and location.base in usual for location in used)

    def _bases(self, state: State) -> Iterator[Location]:
        if not (sp := self._caller.sp):
            return
        for slot in self._pointers:
            if (held := state.registers[slot]) and held[0] == sp[0]:
                yield Location(slot, sp[1] - held[1])
        direct = self._address(state, sp)
        if direct and direct.base not in self._pointers:
            yield direct
        if not direct or direct.base != self._arch.sp:
            for address, held in self._memory(state, sp):
                if at := self._address(state, address):
                    yield at._replace(load=True, addend=sp[1] - held[1])
                    return

    def _memory(self, state: State, value: Known) -> list[tuple[Known, Known]]:
        """The words that hold the base of `value`, the highest first."""
        base = value[0]
        found = [(address, held) for address, held in state.slots.items() if held[0] == base]
        if is_loaded(value) and base not in state.slots:
            found.append((base, (base, 0)))
        return sorted(found, key=lambda pair: -pair[0][1]) if len(found) > 1 else found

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
            location = self._find(state, value, slot)
            if location is None:
                lost |= 1 << slot
            elif location.base != slot or location.load:
                saved.append((slot, location))
        return Rule(Method.CODE, cfa, return_address, tuple(saved), lost)

    def _find(self, state: State, value: Value, home: int | None) -> Location | None:
        """On the stack until it is restored; else in a register; else below the stack pointer."""
        if value is None:
            return None
        at_home = Location(home) if home is not None and state.registers[home] == value else None
        if at_home and (is_loaded(value) or state.restored >> at_home.base & 1):
            return at_home
        sp, cfa, below = state.registers[self._arch.sp], self._caller.sp, None
        assert sp and cfa
        for address, held in self._memory(state, value):
            if address[0] == cfa[0]:
                at: Location | None = Location(CFA, address[1] - cfa[1])
            else:
                at = self._address(state, address)
            if at and held == value:
                if address[0] != sp[0]:  # maybe not the stack at all, as in setjmp
                    in_frame = address[0] == cfa[0] or (type(address[0]) is int and address[0] < 0)
                else:
                    in_frame = address[1] >= sp[1]
                if in_frame:
                    return at._replace(load=True)
                below = below or at._replace(load=True)
        if at_home or value not in state.registers:
            return at_home or below
        return Location(state.registers.index(value))
