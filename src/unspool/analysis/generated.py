"""Reads generated code from a pc to its first return: it lies in no file, so nothing is kept."""

from collections.abc import Callable

from unspool.analysis.caller import RuleFinder, RuleSets, caller_at_entry
from unspool.analysis.decoder import Decoder
from unspool.analysis.state import Machine
from unspool.arch import Arch
from unspool.arch.instruction import Flow, direct
from unspool.rule import Place, Rule

_MOST_INSTRUCTIONS = 1500


def rule_by_next_return(arch: Arch, read: Callable[[int, int], bytes], place: Place) -> Rule | None:
    """`place` is at run time. None if no way to a return shows, as in an interpreter."""
    machine = Machine(decoder := Decoder(arch, read))
    pending, seen = [(place.address | bool(place.thumb), machine.start)], set[int]()
    while pending and len(seen) < _MOST_INSTRUCTIONS:
        at, state = pending.pop()
        if at in seen:
            continue
        seen.add(at)
        if not (instruction := decoder.at(at)) or instruction.predicates:
            continue
        flow, after = instruction.flow, at + instruction.size
        branched = state.after(at) if instruction.delay_slot else state
        if flow is Flow.RETURN:
            done = state if arch.link is None else state.after(at)
            caller = caller_at_entry(done).returning_to(state.target(at))
            if caller.is_possible():
                return next(iter(RuleFinder(RuleSets(arch), caller).rules(machine.start)), None)
        elif flow is Flow.CALL:
            pending.append((after, branched.after_call(after)))
        elif flow is Flow.NEXT:
            pending.append((after, state.after(at)))
        elif flow is Flow.JUMP and (target := direct(instruction.target)):
            pending.append((target, branched))
        if instruction.conditional and flow is not Flow.NEXT:
            # This way is taken first, as slow paths are put out of line.
            pending.append((after, state if instruction.annuls else branched))
    return None
