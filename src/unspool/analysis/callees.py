"""What a call does to its caller: whether it comes back, and how it leaves the stack."""

import re
from typing import NamedTuple

from unspool.analysis.decoder import Decoder
from unspool.analysis.starts import Starts
from unspool.arch.instruction import Flow, Instruction, direct, offset_from
from unspool.binary.image import Binary
from unspool.binary.plt import Plt

_NEVER_RETURNS = re.compile(
    r"_*(abort|[eE]xit|quick_exit|(pthread|thrd)_exit|(sig)?longjmp(_chk)?|v?errx?"
    r"|stack_chk_fail(_local)?|chk_fail|fortify_fail|assert(_perror)?_fail|assert(_func)?"
    r"|libc_(fatal|start_main)|pthread_unwind_next|Unwind_Resume|cxa_(re)?throw"
    r"|cxa_(throw_bad_array_new_length|bad_cast|bad_typeid|pure_virtual|call_unexpected)"
    r"|cxa_(call_terminate|end_cleanup)|ZSt9terminatev|ZSt\d+__throw_.*"
    r"|ZSt21__glibcxx_assert_fail.*|ZSt17rethrow_exception.*)"
)
_SEARCH_LIMIT = 400  # instructions, in looking for a callee's return
_DEPTH = 3  # of calls through which we follow the failure to return


def never_returns(name: str | None) -> bool:
    return bool(_NEVER_RETURNS.fullmatch(name or ""))


class Outcome(NamedTuple):
    returns: bool
    popped: int | None = None  # bytes of arguments; None if we did not see the return


_UNSEEN, _NEVER = Outcome(True), Outcome(False)


class Callees:
    def __init__(self, binary: Binary, decoder: Decoder, plt: Plt, starts: Starts) -> None:
        self._binary, self._arch = binary, binary.arch
        self._decoder, self._plt = decoder, plt
        self._starts = starts
        self._outcomes: dict[tuple[int, int], Outcome] = {}
        self._helpers: dict[int, list[tuple[int, Instruction]] | None] = {}

    def helper(self, pointer: int) -> list[tuple[int, Instruction]] | None:
        """The body of a short routine with no branch, which may work on its caller's frame."""
        if pointer not in self._helpers:
            self._helpers[pointer] = self._straight_run(pointer)
        return self._helpers[pointer]

    def _straight_run(self, pointer: int) -> list[tuple[int, Instruction]] | None:
        body = []
        for _ in range(self._arch.abi.helper_length):
            instruction = self._decoder.at(pointer)
            if not instruction or instruction.conditional or instruction.system_call:
                return None
            body.append((pointer, instruction))
            if instruction.flow is Flow.RETURN:
                return body
            if instruction.flow is Flow.NEXT:
                pointer += instruction.size
            elif instruction.flow is Flow.JUMP and (target := direct(instruction.target)):
                pointer = target
            else:
                return None
        return None

    def through_slot(self, slot: int) -> Outcome:
        name = (self._plt.through(slot) or (None,))[0]
        return _NEVER if never_returns(name) else _UNSEEN

    def outcome(self, pointer: int, look_inside: bool) -> Outcome:
        """By the callee's name, and if need be by its code."""
        return self._outcome(pointer, _DEPTH if look_inside else 0)

    def _outcome(self, pointer: int, depth: int) -> Outcome:
        if (pointer, depth) not in self._outcomes:
            self._outcomes[pointer, depth] = self._by_name(pointer) or self._search(pointer, depth)
        return self._outcomes[pointer, depth]

    def _by_name(self, pointer: int) -> Outcome | None:
        address = pointer & self._arch.code_mask
        if entry := self._plt.entry_at(address):
            return _NEVER if never_returns(entry.name) else _UNSEEN
        symbol = self._binary.symbols.at(address)
        named = symbol and symbol.start == address and never_returns(symbol.name)
        return _NEVER if named else None

    def _search(self, start: int, depth: int) -> Outcome:
        """Looks for a path to a return, past as few calls as it can."""
        if not depth:
            return _UNSEEN
        pending, calls, seen, found = [start], list[tuple[int, int | None]](), set[int](), _NEVER
        while pending or calls:
            if not pending:
                resume, callee = calls.pop(0)
                if not self.runs_off_end(resume) and (
                    callee is None or self._outcome(callee, depth - 1).returns
                ):
                    pending.append(resume)
                continue
            if (pointer := pending.pop()) in seen:
                continue
            seen.add(pointer)
            instruction = self._decoder.at(pointer)
            if instruction is None or len(seen) > _SEARCH_LIMIT:
                return _UNSEEN
            flow, after, target = (
                instruction.flow,
                pointer + instruction.size,
                direct(instruction.target),
            )
            if flow is Flow.RETURN:
                return Outcome(True, self._popped(instruction))
            if flow is Flow.CALL:
                calls.append((after, target))
            elif flow is Flow.JUMP and target is not None and not (named := self._by_name(target)):
                pending.append(target)
            elif flow is Flow.JUMP and (target is None or named is _UNSEEN):
                found = _UNSEEN
            # A Thumb instruction's condition is in an IT that we do not follow here.
            if instruction.predicates:
                found = _UNSEEN
            if flow is Flow.NEXT or instruction.conditional or instruction.predicate is not None:
                pending.append(after)
        return found

    def _popped(self, instruction: Instruction) -> int:
        moved = offset_from(self._arch.sp, dict(instruction.writes).get(self._arch.sp))
        if self._arch.abi.callees_pop and moved is not None:
            return moved - self._arch.word
        return 0

    def runs_off_end(self, resume: int) -> bool:
        """Whether only padding lies between a call and the end of its function."""
        address = resume & self._arch.code_mask
        span, padded = self._starts.stated(address - 1), resume
        while (instruction := self._decoder.at(padded)) and instruction.idle:
            if instruction.flow is Flow.STOP or padded - resume > 64:
                return True
            padded += instruction.size
        if span:
            return padded & self._arch.code_mask >= span.end
        return self._starts.is_entry(padded)
