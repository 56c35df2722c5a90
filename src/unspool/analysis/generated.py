"""Reads generated code from a pc to its first return: it lies in no file, so nothing is kept."""

from collections.abc import Callable

from unspool.analysis.caller import RuleFinder, caller_by, is_possible
from unspool.analysis.decoder import decode
from unspool.analysis.state import Machine, Trail
from unspool.arch import Arch
from unspool.arch.instruction import Flow, direct
from unspool.rule import Place, Rule, at_entry

_MOST_INSTRUCTIONS, _LONGEST = 1500, 16


def rule_ahead(arch: Arch, read: Callable[[int, int], bytes], place: Place) -> Rule | None:
    """`place` is at run time. None if no way to a return shows, as in an interpreter."""
    machine, entry = Machine(arch), at_entry(arch)
    pending, seen = [(place.address | bool(place.thumb), machine.start)], set[int]()
    while pending and len(seen) < _MOST_INSTRUCTIONS:
        at, state = pending.pop()
        if at in seen or not (code := read(at & arch.code_mask, _LONGEST)):
            continue
        seen.add(at)
        if not (instruction := decode(arch, code, at)) or instruction.predicates:
            continue
        flow, after = instruction.flow, at + instruction.size
        if flow is Flow.RETURN:
            done = state if arch.link is None else machine.execute(state, instruction, at)
            found = machine.value(state, instruction.target)
            caller = caller_by(machine, entry, done)._replace(return_address=found)
            if is_possible(machine, caller):
                return next(iter(RuleFinder(machine, caller, ()).rules(machine.start)), None)
        elif flow is Flow.CALL:
            pending.append((after, machine.after_call(state, Trail(after, None, True, None), 0)))
        elif flow is Flow.NEXT:
            pending.append((after, machine.execute(state, instruction, at)))
        elif flow is Flow.JUMP and (target := direct(instruction.target)):
            pending.append((target, state))
        if instruction.conditional and flow is not Flow.NEXT:
            pending.append((after, state))  # first, as slow paths are put out of line
    return None
