"""Rules for signal trampolines, which are known by their bytes: their tables are often wrong."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from unspool.arch import Arch
from unspool.arch.model import Trampoline
from unspool.frames import Method
from unspool.rule import CFA, EXPRESSION, Location, Place, Rule

LONGEST_TRAMPOLINE = 12  # bytes
_CONST2S, _DIV, _EQ, _BREGX = 0x0B, 0x1B, 0x29, 0x92  # DWARF's operations


@cache
def _rule(arch: Arch, trampoline: Trampoline, at_start: bool) -> Rule:
    offset = trampoline.context - (0 if at_start else trampoline.first_pops)
    saved = {
        arch.slots[name]: Location(CFA, n * arch.word, load=True)
        for n, name in enumerate(arch.platform.signal_context)
        if name in arch.slots
    }
    context, pc = Location(arch.sp, offset, load=trampoline.indirect), saved.pop(arch.pc)
    return Rule(Method.SIGNAL, context, pc, tuple(saved.items()), signal=True)


@cache
def _rule_within_call(arch: Arch, trampoline: Trampoline) -> Rule:
    """It holds only if the system call's register shows the call: else it divides by zero."""
    numbers = {name: number for number, name in arch.abi.dwarf_numbers.items()}
    names = arch.abi.stack_pointer, arch.platform.system_calls.number
    sp, register = (bytes([_BREGX, numbers[name], 0]) for name in names)
    number = bytes([_CONST2S]) + trampoline.number.to_bytes(2, arch.order, signed=True)
    expression = sp + register + number + bytes([_EQ, _DIV])
    rule = _rule(arch, trampoline, at_start=False)
    return rule._replace(cfa=rule.cfa._replace(base=EXPRESSION, expression=expression))


@cache
def trampoline_calls(arch: Arch) -> re.Pattern[bytes]:
    """Each ends with a system call, though on ARM not always with the usual one."""
    usual = arch.platform.system_calls.instruction
    last = dict.fromkeys(each.instructions[-1] for each in arch.platform.trampolines)
    others = (re.escape(each) for each in last if not re.fullmatch(usual, each, re.S))
    return re.compile(b"|".join([usual, *others]), re.S)


def trampoline_rule(arch: Arch, read: Callable[[int, int], bytes], place: Place) -> Rule | None:
    """A return address can only be a trampoline's start, but a pc any of its instructions."""
    if not trampoline_calls(arch).search(read(place.address, LONGEST_TRAMPOLINE)):
        return None
    for trampoline in arch.platform.trampolines:
        code, done = b"".join(trampoline.instructions), 0
        for instruction in trampoline.instructions[: None if place.interrupted else 1]:
            if read(place.address - done, len(code)) == code:
                return _rule(arch, trampoline, at_start=not done)
            done += len(instruction)
    return None


def sigreturn_rule(arch: Arch, read: Callable[[int, int], bytes], place: Place) -> Rule | None:
    """While the kernel runs a trampoline's call, the pc is past it: maybe on another function."""
    before = (
        read(place.address - LONGEST_TRAMPOLINE, LONGEST_TRAMPOLINE) if place.interrupted else b""
    )
    if trampoline_calls(arch).search(before):
        for trampoline in arch.platform.trampolines:
            if before.endswith(b"".join(trampoline.instructions)):
                return _rule_within_call(arch, trampoline)
    return None


def unseen_sigreturn_rules(arch: Arch) -> Iterator[Rule]:
    """For a pc in kernel-made code whose bytes we lack, where a register tells which call runs."""
    told = (trampoline for trampoline in arch.platform.trampolines if trampoline.number > 0)
    return iter(dict.fromkeys(_rule_within_call(arch, trampoline) for trampoline in told))


def unseen_trampoline_rules(arch: Arch) -> Iterator[Rule]:
    """For a return into kernel-made code whose bytes we lack: each layout that it could have."""
    rules = dict.fromkeys(
        _rule(arch, trampoline, at_start=True) for trampoline in arch.platform.trampolines
    )
    return (rule._replace(guess=True) for rule in rules)
