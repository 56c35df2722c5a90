"""Rules that need no bytes of the function: frame pointers, and scanning the stack.

The walk believes one only if the call before its return address can lead to the frame below.
"""

from collections.abc import Iterator
from functools import cache

from unspool.arch import Arch
from unspool.frames import Method
from unspool.rule import CFA, Location, Proof, Rule, at_entry


def _guess(arch: Arch, rule: Rule, proof: Proof) -> Rule:
    """Whatever else the function saved, we do not know where."""
    lost = rule.lost if rule.lost >= 0 else sum(1 << slot for slot in arch.preserved)
    return rule._replace(guess=True, proof=proof, lost=lost)


def _records(arch: Arch, leaves: bool) -> Iterator[Rule]:
    method, loose = Method.FRAME_POINTER, arch.return_slot is None
    if arch.back_chain:
        assert arch.link and arch.return_slot
        found = Location(arch.link) if leaves else Location(CFA, arch.return_slot, load=True)
        yield Rule(method, Location(arch.sp, load=True), found, lost=-1)
        return
    for name, saved_at, return_at, cfa in arch.frame_records:
        pointer = arch.slots[name]
        saved = ((pointer, Location(pointer, saved_at, load=True)),)
        if return_at is not None and not leaves:
            found = Location(pointer, return_at, load=True)
            yield Rule(method, Location(pointer, cfa), found, saved, -1, loose=loose)
        elif return_at is None and leaves and arch.link:
            yield Rule(method, Location(pointer, cfa), Location(arch.link), saved, -1)


def _without_record(arch: Arch) -> Iterator[Rule]:
    """A leaf, or a function in its prologue or epilogue."""
    entry = at_entry(arch, Method.FRAME_POINTER)
    yield entry._replace(loose=not arch.back_chain and arch.link is not None)
    if arch.link is None:  # the frame pointer is pushed, but not yet set
        yield entry._replace(cfa=Location(arch.sp, 2 * arch.word))
    yield from _records(arch, leaves=True)


@cache
def frame_pointer_rules(arch: Arch, interrupted: bool) -> tuple[Rule, ...]:
    records = list(_records(arch, leaves=False))
    if not interrupted:
        return tuple(_guess(arch, rule, Proof.UNSEEN) for rule in records)
    # The record may still be the caller's, so what proves to fit goes before what merely can.
    early = list(_without_record(arch))
    return (
        *(_guess(arch, rule, Proof.CERTAIN) for rule in records + early),
        *(_guess(arch, rule, Proof.UNSEEN) for rule in records),
        *(_guess(arch, rule, Proof.POSSIBLE) for rule in early),
    )


@cache
def scan_rules(arch: Arch, interrupted: bool) -> tuple[Rule, ...]:
    word, slot, saved = arch.word, arch.return_slot, ()
    if slot is None:  # the return address is half of a frame record, anywhere in the frame
        name, saved_at, return_at, cfa = arch.frame_records[0]
        pointer = Location(CFA, saved_at - cfa, load=True)
        rule = Rule(
            Method.SCAN,
            Location(arch.sp, cfa),
            Location(CFA, (return_at or 0) - cfa, load=True),
            ((arch.slots[name], pointer),),
            -1,
            loose=True,
        )
    else:
        rule = Rule(Method.SCAN, Location(arch.sp, word), Location(CFA, slot, load=True), saved, -1)
    scan = _guess(arch, rule._replace(slides=True), Proof.POSSIBLE)
    if not interrupted or arch.link is None:
        return (scan,)
    linked = at_entry(arch, Method.SCAN)._replace(loose=True, lost=-1)
    return _guess(arch, linked, Proof.POSSIBLE), scan
