# cython: infer_types=True
"""Between Rules and abstract states.

A Caller says what the caller's registers were, in the abstract machine's terms. Applying a
known Rule to a state gives the Caller; finding the Caller's values in any state gives its Rule.
"""

cimport cython
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcmp, memcpy

from unspool.analysis.state cimport (
    INITIAL, LOADED, NEW_STACK, ZERO, State, initial, register_with, same_slots, stored_at,
)
from unspool.arch.effects cimport ABSENT

from unspool.frames import Method
from unspool.rule import Location, Rule, at_entry
from unspool.table.form import Certainty, Row

cdef Whereabouts LOST = Whereabouts(0, 0, 0, NOWHERE, False)
cdef object CODE = Method.CODE, EXACT = Certainty.EXACT, INFERRED = Certainty.INFERRED
# For the fields after `lost`. A NamedTuple's own constructor is Python, and several times slower.
cdef tuple RULE_DEFAULTS = tuple(Rule(CODE, None, None))[Rule._fields.index("lost") + 1:]


@cython.final
cdef class Caller:
    def __init__(self, State state not None, Value return_address):
        self.machine, self.return_address = state.machine, state.machine.plus(return_address, 0)
        self.sp = state.inner.registers[state.machine.roles.sp]
        keep_registers(self, &state.inner)

    def __eq__(self, Caller other):
        if other is None or not self.agrees(other):
            return False
        return not memcmp(self.preserved, other.preserved, sizeof(self.preserved))

    def __hash__(self):
        return hash((self.sp, self.return_address))

    cpdef bint agrees(self, Caller other) except -1:
        return other is not None and self.sp == other.sp and (
            self.return_address == other.return_address
        )

    cpdef bint is_possible(self) noexcept:
        cdef Machine machine = self.machine
        cdef Value sp = self.sp, address = self.return_address
        cdef uint64_t bases = machine.roles.frame_pointers | 1ULL << machine.roles.sp
        if machine.has_kind(sp, LOADED):
            if not machine.is_from_any(machine.source(sp), bases):
                return False
        elif not machine.has_kind(sp, INITIAL) or (machine.on_stack(sp) and machine.offset(sp) < 0):
            return False
        if machine.offset(address):
            return False
        if not machine.has_kind(address, LOADED):
            return machine.roles.link != ABSENT and machine.has_kind(address, INITIAL)
        address = machine.source(address)
        if machine.on_stack(address):
            return machine.offset(address) >= 0
        return machine.origin(address) == machine.origin(sp)

    cdef bint has_lost_register_of(self, Caller other) noexcept:
        cdef bint found = False
        for slot in range(MOST_REGISTERS):
            found |= other.preserved[slot] and not self.preserved[slot]
        return found

    cdef Caller copy(self):
        cdef Caller made = Caller.__new__(Caller)
        made.machine, made.sp, made.return_address = self.machine, self.sp, self.return_address
        memcpy(made.preserved, self.preserved, sizeof(self.preserved))
        return made

    def returning_to(self, Value return_address):
        cdef Caller made = self.copy()
        made.return_address = self.machine.plus(return_address, 0)
        return made


cdef void keep_registers(Caller caller, const MachineState *state) noexcept:
    cdef uint64_t preserved = caller.machine.roles.preserved
    for slot in range(MOST_REGISTERS):
        caller.preserved[slot] = state.registers[slot] * (preserved >> slot & 1)


cdef Whereabouts whereabouts(location) except *:
    if location is None:
        return LOST
    cdef uint64_t offset = PyLong_AsUnsignedLongLongMask(location.offset)
    cdef uint64_t addend = PyLong_AsUnsignedLongLongMask(location.addend)
    return Whereabouts(offset, addend, 0, location.base, location.load)


cdef Value value_at(
    Machine machine, const MachineState *state, Whereabouts where, Value cfa
) except? 0:
    if not AT_CFA <= where.base < MOST_REGISTERS:
        return 0
    cdef Value found = cfa if where.base == AT_CFA else state.registers[where.base]
    found = machine.plus(found, where.offset)
    return machine.plus(machine.load(state, found) if where.load else found, where.addend)


cdef Caller caller_on_entry(Machine machine, const MachineState *state):
    """As a function would find it, if it were entered in this state."""
    cdef Caller caller = Caller.__new__(Caller)
    caller.machine, caller.sp = machine, state.registers[machine.roles.sp]
    if machine.roles.link == ABSENT:
        caller.return_address = machine.load(state, caller.sp)
        caller.sp = machine.plus(caller.sp, machine.roles.word)
    else:
        caller.return_address = state.registers[machine.roles.link]
    keep_registers(caller, state)
    return caller


cdef Caller caller_by_rule(Machine machine, rule, const MachineState *state):
    cdef Caller caller = Caller.__new__(Caller)
    cdef uint64_t lost = rule.lost
    cdef int slot
    caller.machine, caller.sp = machine, value_at(machine, state, whereabouts(rule.cfa), 0)
    caller.return_address = value_at(machine, state, whereabouts(rule.return_address), caller.sp)
    keep_registers(caller, state)
    for slot, location in rule.saved:
        if 0 <= slot < MOST_REGISTERS and machine.roles.preserved >> slot & 1:
            caller.preserved[slot] = value_at(machine, state, whereabouts(location), caller.sp)
    for slot in range(MOST_REGISTERS):
        if lost >> slot & 1:
            caller.preserved[slot] = 0
    return caller


def caller_by(rule, State state not None):
    return caller_by_rule(state.machine, rule, &state.inner)


def caller_at_entry(State state not None):
    return caller_on_entry(state.machine, &state.inner)


@cython.final
cdef class SavedRegisters:
    """The items of `Rule.saved`, which Rules share."""

    def __cinit__(self):
        self._numbers, self._items = PairSet(), []

    cdef object item(self, Whereabouts where):
        cdef uint32_t number = self._numbers.number(
            where.offset, <uint64_t>where.of << 32 | <uint16_t>where.base << 1 | where.load
        )
        if number == len(self._items):
            self._items.append((where.of, as_location(where)))
        return self._items[number]


@cython.final
cdef class RuleSet:
    """The Rules of one instruction. They become objects when asked for, which in `check` few are."""

    cdef tuple rules(self):
        if self._rules is not None:
            return self._rules
        cdef const Whereabouts *found = <const Whereabouts *><const char *>self._found
        cdef Py_ssize_t n = 0, count = len(self._found) // sizeof(Whereabouts)
        cdef list rules = []
        while n < count:
            cfa, return_address = as_location(found[n]), as_location(found[n + 1])
            saved, lost, n = [], 0, n + 2
            while n < count and found[n].of != OF_CFA:
                if found[n].base == NOWHERE:
                    lost |= 1ULL << found[n].of
                else:
                    saved.append(self._saved.item(found[n]))
                n += 1
            rules.append(tuple.__new__(
                Rule, (CODE, cfa, return_address, tuple(saved), lost, *RULE_DEFAULTS)
            ))
        self._rules = tuple(rules)
        return self._rules

    cdef object row(self, bint sure):
        if self._exact is None:
            self._inferred = tuple.__new__(Row, (self.rules(), INFERRED, False))
            self._exact = tuple.__new__(Row, (self.rules(), EXACT, False))
        return self._exact if sure else self._inferred


cdef inline bint is_same(Whereabouts one, Whereabouts other) noexcept:
    one.of = other.of
    return not memcmp(&one, &other, sizeof(Whereabouts))


@cython.final
cdef class RuleSets:
    """Those of one binary. A whole C library has only some ten thousand."""

    def __cinit__(self, arch):
        entry = at_entry(arch)
        self._entry_cfa = whereabouts(entry.cfa)
        self._entry_return_address = whereabouts(entry.return_address)
        self._by_whereabouts, self._by_rules, self._joined = {}, {}, {}
        self._saved = SavedRegisters()

    cdef RuleSet of(self, tuple rules):
        cdef RuleSet made = self._by_rules.get(rules)
        if made is None:
            made = RuleSet()
            made._rules = rules
            if rules:
                best = rules[0]
                self._describe(made, whereabouts(best.cfa), whereabouts(best.return_address))
                made.loses_register = best.lost != 0
            self._by_rules[rules] = made
        return made

    cdef RuleSet joined(self, RuleSet first, RuleSet second):
        if first is second:
            return first
        if (found := self._joined.get((first, second))) is None:
            rules = tuple(dict.fromkeys(first.rules() + second.rules()))
            found = self._joined[first, second] = self.of(rules)
        return <RuleSet>found

    cdef RuleSet _found(self, const Whereabouts *found, int count):
        """Each Rule is its CFA, its return address, and then the registers that are not at home."""
        key = (<const char *>found)[:count * sizeof(Whereabouts)]
        cdef RuleSet made = self._by_whereabouts.get(key)
        if made is None:
            made = RuleSet()
            made._found, made._saved = key, self._saved
            if count:
                self._describe(made, found[0], found[1])
            for n in range(2, count):
                if found[n].of == OF_CFA:
                    break
                made.loses_register |= found[n].base == NOWHERE
            self._by_whereabouts[key] = made
        return made

    cdef void _describe(self, RuleSet made, Whereabouts cfa, Whereabouts return_address) noexcept:
        made.has_rules, made.loads_return_address = True, return_address.load
        made.return_address_is_in_frame = return_address.base == AT_CFA
        made.is_frameless = is_same(cfa, self._entry_cfa) and (
            is_same(return_address, self._entry_return_address)
        )


cdef object as_location(Whereabouts where):
    return tuple.__new__(Location, (where.base, where.offset, where.load != 0, where.addend, b""))


cdef inline Whereabouts in_register(int slot, int64_t offset) noexcept:
    return Whereabouts(offset, 0, 0, slot, False)


cdef inline int64_t distance(Machine machine, Value value, Value base) noexcept:
    return <uint64_t>machine.offset(value) - <uint64_t>machine.offset(base)


cdef inline int insert(Machine machine, Slot *words, int count, Slot word) noexcept:
    """Among words that are in order, the highest first. Returns their new count."""
    cdef int at = count
    while at and machine.offset(words[at - 1].address) < machine.offset(word.address):
        words[at], at = words[at - 1], at - 1
    words[at] = word
    return count + 1


cdef uint64_t untouched(Machine machine, const MachineState *state, Caller caller) noexcept:
    """The registers that hold the caller's value, of which the stack has no copy.

    Most do, and one pass over the stack then spares a search for each.
    """
    cdef uint64_t found = 0
    cdef Value value
    for slot in range(machine.roles.count):
        if state.registers[slot] == caller.preserved[slot] == initial(slot):
            found |= 1ULL << slot
    for n in range(state.slot_count):
        value = state.slots[n].value
        if initial(0) <= value < initial(machine.roles.count):
            found &= ~(1ULL << value - initial(0))
    return found


@cython.final
cdef class RuleFinder:
    """Finds one Caller in many states.

    Blocks that the interpreter has not seen, such as a switch's cases, may lead into these
    states. So a Rule rests on what they must keep too: the frame pointer, if `pointers` names
    one, before the stack pointer; and a saved register's slot before the register.
    """

    def __cinit__(self, RuleSets sets not None, Caller caller not None, pointers=()):
        self._machine, self._sets, self._caller = caller.machine, sets, caller
        self._bases = 1ULL << caller.machine.roles.sp
        cdef int slot
        for slot in pointers:
            if (self._machine.roles.frame_pointers & ~self._bases) >> (slot & 63) & 1:
                self._pointers[self._pointer_count] = slot & 63
                self._pointer_count += 1
                self._bases |= 1ULL << (slot & 63)

    def rules(self, State state not None):
        if state.machine is not self._machine:
            raise ValueError("a state of another machine")
        return self.find(&state.inner).rules()

    cdef RuleSet find(self, const MachineState *state):
        """Equivalent Rules that need different registers. None at all if the Caller is lost."""
        if self._latest_rules is None or not self._is_like_latest(state):
            self._count, self._rests_on_others = 0, False
            self._add_rules(state)
            self._latest, self._latest_rules = state[0], self._sets._found(self._found, self._count)
        return self._latest_rules

    cdef bint _is_like_latest(self, const MachineState *state) noexcept:
        """Whether they differ in nothing that a Rule depends on, as in most of a function."""
        if state.restored != self._latest.restored or not same_slots(state, &self._latest):
            return False
        cdef Value now, before
        for slot in range(self._machine.roles.count):
            now, before = state.registers[slot], self._latest.registers[slot]
            if now != before:
                if self._rests_on_others or self._bases >> slot & 1:
                    return False
                if self._is_wanted(now) or self._is_wanted(before):
                    return False
                self._latest.registers[slot] = now
        return True

    cdef bint _is_wanted(self, Value value) noexcept:
        cdef bint found = value == self._caller.return_address
        for slot in range(MOST_REGISTERS):
            found |= value == self._caller.preserved[slot]
        return value and found

    cdef int _add_rules(self, const MachineState *state) except -1:
        cdef Machine machine = self._machine
        cdef Value sp = self._caller.sp, value
        cdef int link = machine.roles.link, size
        if not sp:
            return 0
        for n in range(self._pointer_count):
            value = state.registers[self._pointers[n]]
            if machine.origin(value) == machine.origin(sp):
                self._add_rule(state, in_register(self._pointers[n], distance(machine, sp, value)))
        cdef Whereabouts cfa = self._address(state, sp)
        cdef bint by_sp = cfa.base == machine.roles.sp
        if by_sp or (cfa.base != NOWHERE and not self._bases >> cfa.base & 1):
            self._add_rule(state, cfa)
        if not by_sp and (cfa := self._through_memory(state, sp)).base != NOWHERE:
            self._add_rule(state, cfa)
        # A return address that is both saved and still in the link register can be had from either.
        if self._count and link != ABSENT and state.registers[link] == self._caller.return_address:
            if self._found[1].base != link or self._found[1].load:
                size = 2
                while size < self._count and self._found[size].of != OF_CFA:
                    size += 1
                memcpy(self._found + self._count, self._found, size * sizeof(Whereabouts))
                self._found[self._count + 1] = Whereabouts(0, 0, OF_RETURN_ADDRESS, link, False)
                self._count += size
        return 0

    cdef Whereabouts _through_memory(self, const MachineState *state, Value value) except *:
        """By a word of the stack, as a back chain is. Best is one that a steady register finds."""
        cdef Slot words[MOST_SLOTS + 1]
        cdef Whereabouts where, first = LOST
        for n in range(self._words_with(state, value, words, True)):
            where = self._address(state, words[n].address)
            if where.base != NOWHERE:
                where.load, where.addend = True, distance(self._machine, value, words[n].value)
                if self._bases >> where.base & 1:
                    return where
                if first.base == NOWHERE:
                    first = where
        return first

    cdef int _add_rule(self, const MachineState *state, Whereabouts cfa) except -1:
        cdef Machine machine = self._machine
        cdef int link = machine.roles.link
        cdef Whereabouts where = self._locate(state, self._caller.return_address, link)
        if where.base == NOWHERE:
            return 0
        cfa.of, where.of = OF_CFA, OF_RETURN_ADDRESS
        self._found[self._count], self._found[self._count + 1] = cfa, where
        self._count += 2
        cdef uint64_t moved = machine.roles.preserved & ~untouched(machine, state, self._caller)
        for slot in range(machine.roles.count):
            if moved >> slot & 1:
                where = self._locate(state, self._caller.preserved[slot], slot)
                if where.base != slot or where.load:
                    where.of = slot
                    self._found[self._count] = where
                    self._count += 1
        return 0

    cdef Whereabouts _address(self, const MachineState *state, Value value) noexcept:
        """As an offset from a register."""
        cdef Machine machine = self._machine
        cdef int slot
        for n in range(machine.roles.count):
            slot = machine.roles.search_order[n]
            if machine.origin(state.registers[slot]) == machine.origin(value):
                return in_register(slot, distance(machine, value, state.registers[slot]))
            self._rests_on_others = True
        return LOST

    cdef int _words_with(
        self, const MachineState *state, Value value, Slot *words, bint any_offset
    ) except -1:
        """Lists the words that hold the value, the highest first, and counts them."""
        cdef Machine machine = self._machine
        cdef int count = 0
        cdef const Slot *word = state.slots
        cdef const Slot *end = word + state.slot_count
        cdef Value loaded
        while word < end:
            if word.value == value or (
                any_offset and machine.origin(word.value) == machine.origin(value)
            ):
                count = insert(machine, words, count, word[0])
            word += 1
        if machine.has_kind(value, LOADED) and not stored_at(state, machine.source(value)):
            loaded = machine.plus(value, -machine.offset(value))
            if any_offset or loaded == value:
                count = insert(machine, words, count, Slot(machine.source(value), loaded))
        return count

    cdef Whereabouts _locate(self, const MachineState *state, Value value, int home) except *:
        """On the stack until it is restored; else in a register; else below the stack pointer."""
        cdef Machine machine = self._machine
        cdef Value sp = state.registers[machine.roles.sp], cfa = self._caller.sp, address
        cdef Slot words[MOST_SLOTS + 1]
        cdef Whereabouts where, below = LOST
        cdef Value *saved_at = self._saved_at + (MOST_REGISTERS if home == ABSENT else home)
        cdef int count
        cdef bint by_cfa, in_frame, is_home = home != ABSENT and state.registers[home] == value
        if not value:
            return LOST
        if is_home and (machine.has_kind(value, LOADED) or state.restored >> home & 1):
            return in_register(home, 0)
        count = self._words_with(state, value, words, False)
        for n in range(1, count):  # a later copy is a local or an argument, which may not last
            if words[n].address == saved_at[0]:
                words[0], words[n] = words[n], words[0]
        for n in range(count):
            address = words[n].address
            by_cfa = machine.origin(address) == machine.origin(cfa)
            if by_cfa:
                where = in_register(AT_CFA, distance(machine, address, cfa))
            else:
                where = self._address(state, address)
            if where.base == NOWHERE:
                continue
            if machine.origin(address) == machine.origin(sp):
                in_frame = machine.offset(address) >= machine.offset(sp)
            else:  # maybe not the stack at all, as in setjmp
                in_frame = by_cfa or machine.has_kind(address, NEW_STACK)
            where.load = True
            if in_frame:
                saved_at[0] = address
                return where
            if below.base == NOWHERE:
                below = where
        home = home if is_home else register_with(state, value)
        return below if home == ABSENT else in_register(home, 0)
