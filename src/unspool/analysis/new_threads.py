"""The instructions that a new thread runs between the clone system call and its own function.

        syscall                 both threads go on from here, each on its own stack
        test %rax,%rax          the parent or the child: the result, 0, tells which
        je   child
        ret                     only the parent
    child:
        call *%rdx              only the child, which has no caller
        mov  $SYS_exit,%eax
        syscall

The child's registers are a copy of its parent's, so the parent's Rule would find it a caller in the
link register. Code of any other shape gets no Rule here: it is some kind of fork, whose child keeps
its callers.
"""

from enum import Flag, auto

from unspool.analysis.callees import Callees
from unspool.analysis.decoder import FileDecoder
from unspool.analysis.state import Machine
from unspool.arch.instruction import Flow, Instruction, direct
from unspool.frames import Method
from unspool.rule import Rule, outermost

_LONGEST_PATH = 32  # instructions from the system call to the call of the thread's function
_LONGEST_EXIT = 6  # and from there to the thread's end


class _Leads(Flag):
    TO_THREAD = auto()
    ELSEWHERE = auto()


def new_thread_rules(decoder: FileDecoder, callees: Callees, resume: int) -> dict[int, Rule]:
    """By address. `resume` points just past the system call."""
    search = _Search(decoder, callees)
    leads = search.follow(resume, _LONGEST_PATH, has_result=True, guarded=0)
    return search.rules if leads == _Leads.TO_THREAD | _Leads.ELSEWHERE else {}


class _Search:
    def __init__(self, decoder: FileDecoder, callees: Callees) -> None:
        arch, self._decoder = decoder.arch, decoder
        self._mask, self._result = arch.code_mask, arch.slots[arch.platform.system_calls.result]
        self._machine, self._callees = Machine(decoder), callees
        self._root = outermost(arch, Method.CODE)
        self._known: dict[int, _Leads] = {}
        self.rules: dict[int, Rule] = {}

    def follow(self, pointer: int, steps: int, has_result: bool, guarded: int) -> _Leads:
        """Notes the Rules from `pointer` on, and says where its paths end.

        `has_result` is true until the result's register is overwritten. `guarded` counts the
        instructions that Thumb's IT has made conditional.
        """
        if pointer in self._known:
            return self._known[pointer]
        self._known[pointer] = _Leads.ELSEWHERE  # for a loop that comes back here
        if not steps or not (instruction := self._decoder.at(pointer)):
            return _Leads.ELSEWHERE
        leads, successors, after = _Leads(0), [], pointer + instruction.size
        may_skip = instruction.conditional or instruction.predicate is not None or guarded
        if instruction.flow is Flow.NEXT or may_skip:
            successors.append(after)
        if instruction.flow is Flow.JUMP and (target := direct(instruction.target)) is not None:
            successors.append(target)
        elif instruction.flow is Flow.CALL and (last := self._exit_after(instruction, after)):
            self.rules |= dict.fromkeys(last, self._root)
            leads = _Leads.TO_THREAD
        elif instruction.flow is not Flow.NEXT:
            leads = _Leads.ELSEWHERE
        keeps_result = has_result and all(slot != self._result for slot, _ in instruction.writes)
        guarded = _guarded_by(instruction) or max(guarded - 1, 0)
        for successor in successors:
            leads |= self.follow(successor, steps - 1, keeps_result, guarded)
        stops = [at & self._mask for at in instruction.stops(pointer)]
        if leads == _Leads.TO_THREAD:
            self.rules |= dict.fromkeys(stops, self._root)
        elif leads & _Leads.TO_THREAD and has_result:
            self.rules |= dict.fromkeys(stops, self._root._replace(if_zero=self._result))
        self._known[pointer] = leads
        return leads

    def _exit_after(self, call: Instruction, pointer: int) -> list[int]:
        """If the call is through a pointer and the thread then ends, the addresses up to that end.

        It ends with the system call exit, which i386 makes by a call into the vDSO; or, in old C
        libraries, by way of `_exit`.
        """
        addresses: list[int] = []
        if not self._decoder.is_indirect(call):
            return []
        state = self._machine.start
        while len(addresses) < _LONGEST_EXIT and (instruction := self._decoder.at(pointer)):
            addresses += (at & self._mask for at in instruction.stops(pointer))
            if (target := direct(instruction.target)) is not None and not state.ends_thread():
                return [] if self._callees.returns(target) else addresses
            if instruction.system_call or instruction.flow is Flow.CALL:
                return addresses if state.ends_thread() else []
            if instruction.flow is not Flow.NEXT:
                break
            state = state.after(pointer)
            pointer += instruction.size
        return []


def _guarded_by(instruction: Instruction) -> int:
    """In an IT's mask, the lowest bit that is set ends the block: 1000 guards one, xxx1 four."""
    mask = instruction.predicates & 0xF
    return 5 - (mask & -mask).bit_length() if mask else 0
