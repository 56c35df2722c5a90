"""Rules that need no bytes of the function: frame pointers, and scanning the stack.

walk/guessing.pyx decides which of them to believe.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice

from unspool.arch import Arch
from unspool.frames import Method
from unspool.rule import CFA, Location, Proof, Rule, at_entry


def _guess(rule: Rule, proof: Proof) -> Rule:
    return rule._replace(guess=True, proof=proof)


def _framed(arch: Arch, rule: Rule) -> Rule:
    """Whatever else a function with a frame has saved, we do not know where."""
    return rule._replace(lost=sum(1 << slot for slot in arch.preserved))


def _records(arch: Arch, leaves: bool) -> Iterator[Rule]:
    method, loose = Method.FRAME_POINTER, arch.abi.return_slot is None
    if arch.abi.back_chain:
        assert arch.link and arch.abi.return_slot
        found = Location(arch.link) if leaves else Location(CFA, arch.abi.return_slot, load=True)
        yield _framed(arch, Rule(method, Location(arch.sp, load=True), found))
        return
    for name, saved_at, return_at, cfa in arch.abi.frame_records:
        if (return_at is None) == leaves:
            pointer = arch.slots[name]
            found = (
                Location(arch.links[0]) if return_at is None else Location(pointer, return_at, True)
            )
            saved = ((pointer, Location(pointer, saved_at, load=True)),)
            yield _framed(arch, Rule(method, Location(pointer, cfa), found, saved, loose=loose))


def _without_record(arch: Arch) -> Iterator[Rule]:
    """A leaf, or a function in its prologue or epilogue."""
    entry = at_entry(arch, Method.FRAME_POINTER)
    yield entry._replace(loose=not arch.abi.back_chain and arch.link is not None)
    if arch.link is None:  # the frame pointer is pushed, but not yet set
        yield entry._replace(cfa=Location(arch.sp, 2 * arch.word))
    yield from _records(arch, leaves=True)
    if arch.abi.link_copy:  # position-independent code overwrites the link register to read its pc
        copy = Location(arch.slots[arch.abi.link_copy])
        yield from (rule._replace(return_address=copy) for rule in (entry, *_records(arch, True)))


def record_rules(arch: Arch) -> Iterator[Rule]:
    """No guess: for code that is known to keep a frame pointer. None if the ABI has no chain."""
    return islice(_records(arch, leaves=False), 1)


def frameless_rules(arch: Arch) -> Iterator[Rule]:
    """For a pc that is known to be near a prologue or an epilogue."""
    return (_guess(rule, Proof.UNSEEN) for rule in _without_record(arch))


@cache
def frame_pointer_rules(arch: Arch, interrupted: bool) -> tuple[Rule, ...]:
    records = list(_records(arch, leaves=False))
    if not interrupted:
        return tuple(_guess(rule, Proof.UNSEEN) for rule in records)
    # The record may still be the caller's, so what proves to fit goes before what merely can.
    early = list(_without_record(arch))
    proved = [_guess(rule, Proof.CERTAIN) for rule in records + early]
    by_record = [_guess(rule, Proof.UNSEEN) for rule in records]
    before_record = [_guess(rule, Proof.POSSIBLE) for rule in early]
    # A link register that points to another function is seldom stale. A word on the stack often is.
    return (
        (*proved, *before_record, *by_record)
        if arch.links
        else (*proved, *by_record, *before_record)
    )


def _word_at_sp(arch: Arch) -> Rule:
    """As if the return address were the next thing on the stack."""
    if arch.abi.return_slot is not None:
        found = Location(CFA, arch.abi.return_slot, load=True)
        return Rule(Method.SCAN, Location(arch.sp, arch.word), found)
    # It is half of a frame record, which may lie anywhere in the frame.
    name, saved_at, return_at, cfa = arch.abi.frame_records[0]
    assert return_at is not None
    saved = ((arch.slots[name], Location(CFA, saved_at - cfa, load=True)),)
    found = Location(CFA, return_at - cfa, load=True)
    return Rule(Method.SCAN, Location(arch.sp, cfa), found, saved, loose=True)


@cache
def scan_rules(arch: Arch, interrupted: bool) -> tuple[Rule, ...]:
    rules = [_word_at_sp(arch)._replace(slides=True)]
    if interrupted and arch.links:
        rules.insert(0, at_entry(arch, Method.SCAN)._replace(loose=True))
    return tuple(_guess(_framed(arch, rule), Proof.POSSIBLE) for rule in rules)


def scan_for(arch: Arch, rule: Rule) -> Rule:
    """For a frame of which all is known but where it ends."""
    cfa = Location(arch.sp, arch.word)
    return _guess(rule._replace(method=Method.SCAN, cfa=cfa, slides=True), Proof.POSSIBLE)
