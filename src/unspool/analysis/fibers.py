"""The trampolines at which a fiber's stack ends. No call leads to them, and they never return.

A library that makes a fiber either plants one as the return address of the fiber's function:

    __start_context:    mov %rbx,%rsp; ...; call setcontext; ...; call exit

or switches to one that makes the call, with what it needs in callee-saved registers:

    start_fiber:        mov %r12,%rdi; call *%r13; ud2

A function pointer that has overwritten a return address does not pass for one. Nearly every
function returns, or else is called somewhere, as `abort` is.
"""

import re
from dataclasses import dataclass, field

from unspool.analysis.analysis import Analysis
from unspool.analysis.no_return import never_returns
from unspool.analysis.state import Machine, State
from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, direct, registers_in
from unspool.memo import Memo
from unspool.rule import Place
from unspool.table.form import Reading

_MOST_INSTRUCTIONS = 48
_LONGEST = 256  # bytes, from a trampoline's start to any of its instructions
_OPENING = 24  # bytes, in which it takes up what it was handed
_LANDING = 4  # bytes of a `bti` or `endbr64` at its start, which pass for padding in stripped code
_SWITCHES = re.compile(r"_*(set|swap)context|jump_fcontext")


@dataclass
class _Trampoline:
    addresses: set[int] = field(default_factory=set)  # of every byte of its instructions
    # Signs that no function could be entered so:
    inherited: set[int] = field(default_factory=set)  # callee-saved registers that it reads unsaved
    calls_and_traps: bool = False  # with no frame of its own
    resets_sp: bool = False
    switches: bool = False  # it leaves for another fiber
    # Signs that it is a function all the same:
    saves_link: bool = False
    calls_from_frame: bool = False


class Fibers:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._binary = analysis, analysis.binary
        self._arch, self._mask = self._binary.arch, self._binary.arch.code_mask
        self._starts = analysis.starts
        self._shapes, self._trampolines = Memo(self._shape), Memo(self._trampoline)

    def is_planted(self, pointer: int) -> bool:
        """Whether a return address that follows no call is a trampoline's start."""
        if not self._trampolines[pointer]:
            return False
        # The function around it must not lead there, as it does to the rest of its instructions.
        for start in pointer, pointer + _LANDING * self._is_idle(pointer):
            found = self._analysis.find(_place(self._arch, start))
            if found and start in found.reading.seeds:
                return True
        return False

    def may_be_function(self, pointer: int) -> bool:
        """Of what `is_planted`. libco plants one that aborts, but so may a stray write."""
        trampoline = self._trampolines[pointer]
        return bool(trampoline and trampoline.calls_from_frame)

    def _is_idle(self, pointer: int) -> bool:
        instruction = self._analysis.decoder.at(pointer)
        return bool(instruction and instruction.idle)

    def is_in_trampoline(self, place: Place) -> bool:
        """Only in one that cannot be a function, nor a part of one that jumps lead to."""
        found = self._analysis.find(place)
        if not found and place.interrupted and self._is_idle(place.address):
            found = self._analysis.find(place := place._replace(address=place.address + _LANDING))
        if not found:
            return False
        seed = self.trampoline_before(found.reading, place.lookup)
        trampoline = None if seed is None else self._trampolines[seed]
        return trampoline is not None and place.lookup in trampoline.addresses

    def trampoline_before(self, reading: Reading, address: int) -> int | None:
        """The last seed up to `address`, if it is near and starts one that is no function."""
        seed = max((at for at in reading.seeds if at & self._mask <= address), default=None)
        if seed is None or address - seed > _LONGEST or self._opens_by_saving_link(seed):
            return None
        if not (shape := self._shapes[seed]) or shape.saves_link:
            return None
        by_its_frame = shape.calls_and_traps and not self._analysis.frames.span(seed & self._mask)
        by_its_start = reading.seeds[seed] and (shape.inherited or by_its_frame)
        is_no_function = by_its_start or (shape.resets_sp and shape.switches)
        return seed if is_no_function and self._trampolines[seed] else None

    def _opens_by_saving_link(self, pointer: int) -> bool:
        """As most functions do, with `push {r4, lr}`. This spares them the search of all paths."""
        decoder, end = self._analysis.decoder, pointer + _OPENING
        state = Machine(decoder).start
        while self._arch.links and pointer < end and (instruction := decoder.at(pointer)):
            is_conditional = instruction.conditional or instruction.predicate is not None
            if instruction.flow is not Flow.NEXT or instruction.system_call or is_conditional:
                break
            state, pointer = state.after(pointer), pointer + instruction.size
            if any(map(state.has_saved, self._arch.links)):
                return True
        return False

    def _trampoline(self, pointer: int) -> _Trampoline | None:
        """Code of that shape which nothing enters. To know that takes a search of all the file."""
        if not (shape := self._shapes[pointer]) or self._starts.is_known_entry(pointer):
            return None
        # A loop may jump back to its start.
        sources = self._starts.jumps_to(pointer)
        return shape if all(at & self._mask in shape.addresses for at in sources) else None

    def _shape(self, pointer: int) -> _Trampoline | None:
        """The questions are in order of cost: most code pointers on a stack fail an early one."""
        binary, starts, address = self._binary, self._starts, pointer & self._mask
        if pointer in (binary.entry_point, starts.main):
            return None
        span, symbol = starts.stated(address), binary.symbols.at(address)
        if self._analysis.plt.section_at(address) or (span and span.end - address > _LONGEST):
            return None
        if not span and starts.is_known_entry(pointer):  # the calls have been searched for already
            return None
        name = symbol.name if symbol and symbol.start == address else ""
        if never_returns(name) or binary.is_jit_builtin(address):
            return None
        return _Search(self._analysis).run(pointer)


class _Search:
    """Follows every path of a short run of code, and gives up at one that may return."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._binary = analysis, analysis.binary
        self._arch, self._mask = self._binary.arch, self._binary.arch.code_mask
        self._decoder, self._machine = analysis.decoder, Machine(analysis.decoder)
        self._callees, self._starts = analysis.callees, analysis.starts
        self._found = _Trampoline()
        self._pending: list[tuple[int, State]] = []
        self._calls: list[tuple[int, Instruction, State]] = []  # these wait, as callees cost more
        self._tail_calls: list[int] = []

    def run(self, start: int) -> _Trampoline | None:
        self._pending.append((start, self._machine.start))
        seen, saved = set[int](), set[int]()
        while self._pending or self._calls:
            if not self._pending:
                self._call(*self._calls.pop())
                continue
            pointer, state = self._pending.pop()
            if pointer in seen:
                continue
            seen.add(pointer)
            instruction = self._decoder.at(pointer)
            if not instruction or len(seen) > _MOST_INSTRUCTIONS:
                return None
            if not self._step(start, pointer, instruction, state):
                return None
            if not state.calls(1) and instruction.flow is Flow.CALL:
                saved |= {slot for slot in self._arch.preserved if state.has_saved(slot)}
        self._found.inherited -= saved
        # In stripped code `exit` cannot be told from other functions, but setcontext can.
        unknown = [target for target in self._tail_calls if not self._ends(target)]
        return None if unknown and not self._found.switches else self._found

    def _step(self, start: int, pointer: int, instruction: Instruction, state: State) -> bool:
        """False if this is no trampoline."""
        machine, found, flow = self._machine, self._found, instruction.flow
        address, after = pointer & self._mask, pointer + instruction.size
        found.addresses.update(range(address, address + instruction.size))
        if flow is Flow.RETURN or (flow is Flow.STOP and pointer == start):
            return False
        done = state.after(pointer)
        found.saves_link |= any(map(done.has_saved, self._arch.links))
        if not state.calls(1) and pointer - start < _OPENING:
            found.inherited |= self._inherited_by(instruction, state)
            found.resets_sp |= pointer == start and machine.height(done.sp) is None
        if instruction.conditional or instruction.predicate is not None:
            self._pending.append((after, state))
        if flow is Flow.CALL:
            self._calls.append((after, instruction, state))
        elif flow is Flow.JUMP:
            return self._jump(start, pointer, instruction, done)
        elif flow is Flow.NEXT and not (instruction.system_call and state.ends_thread()):
            self._pending.append((after, done))
        return True

    def _inherited_by(self, instruction: Instruction, state: State) -> set[int]:
        values = instruction.target, *(value for _, value in instruction.writes)
        read = {slot for value in values for slot in registers_in(value)}
        read &= set(self._arch.preserved)
        return {slot for slot in read if state.registers[slot] == self._machine.initial(slot)}

    def _jump(self, start: int, pointer: int, instruction: Instruction, state: State) -> bool:
        if (target := direct(instruction.target)) is None:  # to the fiber's function, or who knows
            return state.target(pointer) in map(self._machine.initial, self._arch.preserved)
        if not 0 <= target - start <= _LONGEST or self._starts.is_entry(target):
            self._tail_calls.append(target)
        else:
            self._pending.append((target, state))
        return True

    def _call(self, resume: int, call: Instruction, state: State) -> None:
        machine, following = self._machine, self._decoder.at(resume)
        if not state.calls(1) and self._has_frame(state):
            self._found.calls_from_frame = True
        elif not state.calls(1) and following and following.flow is Flow.STOP:
            self._found.calls_and_traps = not following.idle
        target = direct(call.target)
        slot = machine.as_constant(machine.loaded_from(state.target(resume - call.size)))
        if target is not None and self._ends(target):
            return
        if slot and not self._callees.returns_through(slot):
            return
        if not self._callees.runs_off_end(resume):
            self._pending.append((resume, state.after_call(resume)))

    def _has_frame(self, state: State) -> bool:
        if self._arch.link is not None:
            return state.has_saved(self._arch.link)
        return any((self._machine.height(value) or 0) < 0 for value in state.registers)

    def _ends(self, callee: int) -> bool:
        """Whether the fiber can be over once it gets there."""
        if self._switches(callee):
            self._found.switches = True
            return True
        return not self._callees.returns(callee)

    def _switches(self, callee: int) -> bool:
        address = callee & self._mask
        named = self._analysis.plt.entry_at(address) or self._binary.symbols.at(address)
        if named and _SWITCHES.fullmatch((named.name or "").partition("@")[0]):
            return True
        rules = self._analysis.switching_rules(_place(self._arch, callee))
        return rules is not None and not self._calls_its_argument(callee)

    def _calls_its_argument(self, pointer: int) -> bool:
        """As V8's CEntry does, which changes stacks only if that function throws."""
        machine, state = self._machine, self._machine.start
        for _ in range(_MOST_INSTRUCTIONS):
            if not (instruction := self._decoder.at(pointer)):
                break
            if instruction.flow is not Flow.NEXT:
                is_given = state.target(pointer) in machine.start.registers
                return instruction.flow is Flow.CALL and is_given
            state = state.after(pointer)
            pointer += instruction.size
        return False


def _place(arch: Arch, pointer: int) -> Place:
    return Place(pointer & arch.code_mask, True, bool(pointer & 1) if arch.isa.thumb_flag else None)
