"""Rules for signal trampolines, which are known by their bytes: their tables are often wrong."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from unspool.arch import Arch
from unspool.arch.model import Trampoline
from unspool.frames import Method
from unspool.rule import CFA, Location, Place, Rule

_REACH = 12  # no trampoline is longer


@cache
def _rule(arch: Arch, trampoline: Trampoline, at_start: bool) -> Rule:
    offset = trampoline.context - (0 if at_start else trampoline.first_pops)
    saved = {
        arch.slots[name]: Location(CFA, n * arch.word, load=True)
        for n, name in enumerate(arch.signal_context)
        if name in arch.slots
    }
    context, pc = Location(arch.sp, offset, load=trampoline.indirect), saved.pop(arch.pc)
    return Rule(Method.SIGNAL, context, pc, tuple(saved.items()), signal=True)


@cache
def _system_calls(arch: Arch) -> re.Pattern[bytes]:
    return re.compile(b"|".join({re.escape(each.instructions[-1]) for each in arch.trampolines}))


def trampoline_rule(arch: Arch, read: Callable[[int, int], bytes], place: Place) -> Rule | None:
    """A return address can only be a trampoline's start, but a pc any of its instructions."""
    if not _system_calls(arch).search(read(place.address, _REACH)):
        return None
    for trampoline in arch.trampolines:
        code, done = b"".join(trampoline.instructions), 0
        for instruction in trampoline.instructions[: None if place.interrupted else 1]:
            if read(place.address - done, len(code)) == code:
                return _rule(arch, trampoline, at_start=not done)
            done += len(instruction)
    return None


def unseen_trampoline_rules(arch: Arch) -> Iterator[Rule]:
    """For a return into kernel-made code whose bytes we lack: each layout that it could have."""
    rules = dict.fromkeys(_rule(arch, trampoline, at_start=True) for trampoline in arch.trampolines)
    return (rule._replace(guess=True) for rule in rules)
