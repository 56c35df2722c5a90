"""Where a stack begins though no table says so: a program's entry, a new thread, a fiber."""

import re
from typing import TYPE_CHECKING

from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.code.analysis import Analysis
from unspool.code.store import can_read_code
from unspool.frames import Method
from unspool.rule import Place, Rule, at_entry, outermost
from unspool.rules.cfi import Cfi
from unspool.rules.exidx import Exidx

if TYPE_CHECKING:
    from unspool.code.fibers import Fibers

_NUMBER_REACH, _EXIT_REACH = 64, 24  # bytes: back to where clone is chosen, and on to the exit


def root_before_tables(binary: Binary, place: Place) -> Rule | None:
    """For where a table would find a caller in whatever happens to lie there."""
    if binary.derived(GoTable).at(place.lookup):  # go.py knows Go's roots
        return None
    if binary.derived(_entry_needs_reading) and _is_entry_code(binary, place):
        return outermost(binary.arch, Method.CODE)
    return _as_new_thread(binary, place)


def root_by_code(binary: Binary, place: Place) -> Rule | None:
    if binary.derived(GoTable).at(place.lookup):
        return None
    is_root = _is_entry_code(binary, place) or (
        _may_be_trampoline(binary, place.lookup) and _fibers(binary).is_in_trampoline(place)
    )
    return outermost(binary.arch, Method.CODE) if is_root else None


def is_planted(binary: Binary, pointer: int) -> bool:
    """Whether a return address that follows no call is the one that a fiber was made with."""
    address = pointer & binary.arch.code_mask
    return _may_be_trampoline(binary, address) and _fibers(binary).is_planted(pointer)


def may_be_stray(binary: Binary, pointer: int) -> bool:
    """Whether what `is_planted` could as well be a function pointer, written there by mistake."""
    return _fibers(binary).may_be_function(pointer)


def _entry_needs_reading(binary: Binary) -> bool:
    """Not if its table says that it has no caller, as that of a C library's `_start` does."""
    if not binary.entry_point:
        return False
    stated = binary.derived(Cfi).rule(binary.entry_point & binary.arch.code_mask)
    return not stated or stated.return_address is not None


def _is_entry_code(binary: Binary, place: Place) -> bool:
    from unspool.code.entry import EntryCode  # with a warm cache, nothing needs the decoder

    return binary.derived(EntryCode).holds(place)


def _fibers(binary: Binary) -> "Fibers":
    from unspool.code.fibers import Fibers

    return binary.derived(Fibers)


def _may_be_trampoline(binary: Binary, address: int) -> bool:
    """A landing pad or a cold part can look like one, but its table shows it to run in a frame."""
    if not can_read_code() or binary.derived(GoTable).at(address):
        return False
    rule = binary.derived(Cfi).rule(address)
    if rule and rule.return_address:
        return rule.cfa == at_entry(binary.arch).cfa
    return not binary.derived(Exidx).landing_pads(address)


def _as_new_thread(binary: Binary, place: Place) -> Rule | None:
    """The Rule for a thread that clone has made. A table can only describe its parent.

    The bytes nearby spare most places a reading of the code, which x86_64 otherwise never needs.
    """
    arch, calls = binary.arch, binary.arch.system_calls
    # The thread's function would return to its exit.
    if not (
        place.interrupted or re.search(calls.instruction, binary.read(place.address, _EXIT_REACH))
    ):
        return None
    if arch.tables_are_exact and (stated := binary.derived(Cfi).rule(place.lookup)):
        if not stated.return_address:  # the table knows already
            return None
        before = binary.read_before(place.address, _NUMBER_REACH)
        if not any(number.to_bytes(4, arch.code_order) in before for number in calls.clones):
            return None
    return binary.derived(Analysis).new_thread_rule(place.address)
