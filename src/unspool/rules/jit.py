"""Rules for the code that a JIT compiler has generated."""

import re
from collections.abc import Callable, Iterator

from unspool.analysis.formulas import as_dwarf, if_just_above
from unspool.arch import Arch
from unspool.arch.instruction import load, register
from unspool.arch.runtimes import JitHabits
from unspool.binary.frame_table import FrameTable
from unspool.binary.jit import Jit, JitFunction
from unspool.frames import Method
from unspool.rule import CFA, EXPRESSION, Location, Place, Proof, Rule, at_entry
from unspool.rules.candidates import Methods
from unspool.rules.guesses import frameless_rules, record_rules
from unspool.table.cfi import FdeTables
from unspool.table.lookup import best_rule

# V8 keeps a frame pointer in all of these.
_V8 = re.compile(r"(JS|LazyCompile|Function|Script|Eval|RegExp)(\.[<>])?:(?P<unoptimized>[~^])?")
_AROUND = 72  # bytes that hold any prologue or epilogue


def jit_rules(arch: Arch, jit: Jit, place: Place, methods: Methods) -> Iterator[Rule]:
    """Those to try before the usual guesses. `place` is at run time."""
    habits = arch.abi.jit or JitHabits()
    if not (function := jit.function_at(place.lookup)):
        if Method.FRAME_POINTER in methods and _looks_frameless(arch, habits, jit, place):
            yield from frameless_rules(arch)
        return
    offset = place.address - function.start

    def code(start: int, size: int) -> bytes:
        size = min(size, function.size - start)
        if function.code.size:
            return function.file.read(function.code.offset + start, size)
        return jit.memory(function.start + start, size)

    for method in methods:
        if method is Method.CFI and (rule := _from_table(arch, function, place.lookup)):
            yield rule
        elif method is Method.CODE and function.name.startswith("py::"):
            if trampoline := habits.trampolines.get(function.size):
                framed = offset in trampoline.framed
                yield _two_words(arch, trampoline.saves_pointer) if framed else at_entry(arch)
        elif method is Method.FRAME_POINTER:
            v8 = _V8.match(function.name)
            if v8 and v8["unoptimized"] and arch.link is None:
                # It fills each slot of its frame, so a return address on top is never a stale one.
                # Its frame is built late, or by its first callee.
                doubtful = place.interrupted or offset < habits.opening
            else:
                doubtful = place.interrupted and _may_be_frameless(habits, code, offset)
            if doubtful:
                yield from frameless_rules(arch)
            if v8:
                yield from record_rules(arch)


def rules_from_memory(
    arch: Arch, read: Callable[[int, int], bytes], place: Place, methods: Methods
) -> Iterator[Rule]:
    """For a stopped program's code, which may keep no frame pointer, as HotSpot's does not."""
    if Method.CODE not in methods:
        return
    from unspool.analysis.generated import rule_by_next_return

    if rule := rule_by_next_return(arch, read, place):
        yield rule._replace(guess=True, proof=Proof.UNSEEN)
    elif Method.FRAME_POINTER in methods and not place.interrupted and arch.abi.jit:
        yield _interpreted(arch)


def _interpreted(arch: Arch) -> Rule:
    """HotSpot's interpreter grows its caller's frame, and notes the true end below its record."""
    (rule,) = record_rules(arch)
    noted = as_dwarf(arch, load(register(rule.cfa.base, -arch.word)))
    sp = Location(EXPRESSION, expression=if_just_above(noted))
    saved = *rule.saved, (arch.sp, sp)
    return rule._replace(saved=saved, guess=True, proof=Proof.UNSEEN, loose=False)


def _from_table(arch: Arch, function: JitFunction, address: int) -> Rule | None:
    if not (data := function.file.eh_frame(function)):
        return None
    follows_at = function.start + (function.size + 7 & -8) & arch.address_mask
    frames = FrameTable(data, follows_at, arch.word, arch.order == "big", True, arch.code_mask)
    if len(spans := frames.spans()) == 1:  # writers differ on where the table is taken to lie
        ((stated_start, _),) = spans
        address += stated_start - function.start
    table = FdeTables(arch, frames).table_at(address & arch.address_mask)
    return best_rule(table, address & arch.address_mask)


def _two_words(arch: Arch, saves_pointer: bool) -> Rule:
    saved = ((arch.slots[arch.abi.frame_records[0].pointer], Location(CFA, -2 * arch.word, True)),)
    cfa, found = Location(arch.sp, 2 * arch.word), Location(CFA, -arch.word, load=True)
    return Rule(Method.CODE, cfa, found, saved if saves_pointer else ())


def _may_be_frameless(habits: JitHabits, code: Callable[[int, int], bytes], offset: int) -> bool:
    """Whether the frame pointer may be the caller's: it is not yet set, or has been restored."""
    prologue = re.match(habits.prologue, code(0, _AROUND), re.DOTALL) if habits.prologue else None
    if offset < (prologue.end(1) if prologue else habits.opening):
        return True
    return _in_epilogue(habits, code, offset)


def _looks_frameless(arch: Arch, habits: JitHabits, jit: Jit, place: Place) -> bool:
    """Likewise with no name, as while a jitdump is still in its writer's buffer.

    The prologue ahead may be the next function's, which only a return address on the stack refutes.
    """
    if not place.interrupted or arch.link is not None or not habits.prologue:
        return False
    prologue = re.match(habits.prologue, jit.memory(place.address - 1, habits.opening), re.DOTALL)
    return bool(prologue) or _in_epilogue(habits, jit.memory, place.address)


def _in_epilogue(habits: JitHabits, code: Callable[[int, int], bytes], offset: int) -> bool:
    if not habits.epilogue:
        return False
    start = max(offset - _AROUND, 0)
    epilogues = re.finditer(habits.epilogue, code(start, 2 * _AROUND), re.DOTALL)
    return any(found.start(1) <= offset - start < found.end(1) for found in epilogues)
