"""Where a stack begins though no table says so: a program's entry, a new thread, a fiber."""

import re
from functools import cached_property

from unspool.analysis.analysis import Analysis
from unspool.analysis.entry import EntryCode
from unspool.analysis.extent import Extent
from unspool.analysis.fibers import Fibers
from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.frames import Method
from unspool.rule import Place, Rule, at_entry, outermost
from unspool.table.cfi import Cfi
from unspool.table.exidx import Exidx
from unspool.table.form import Reading

_NUMBER_REACH, _EXIT_REACH = 64, 24  # bytes: back to where clone is chosen, and on to the exit


class Roots:
    def __init__(
        self,
        binary: Binary,
        go: GoTable,
        cfi: Cfi,
        exidx: Exidx,
        analysis: Analysis,
        entry: EntryCode,
        fibers: Fibers,
    ) -> None:
        self._binary, self._arch = binary, binary.arch
        self._go, self._cfi, self._exidx = go, cfi, exidx
        self._analysis, self._entry, self._fibers = analysis, entry, fibers

    def before_tables(self, place: Place) -> Rule | None:
        """For where a table would find a caller in whatever happens to lie there."""
        if self._go.at(place.lookup):  # go.py knows Go's roots
            return None
        if self._entry_needs_reading and self._entry.holds(place):
            return outermost(self._arch, Method.CODE)
        return self._as_new_thread(place)

    def leave_out_before_tables(self, extent: Extent) -> None:
        """Wherever `before_tables` may give a Rule, other than near a system call."""
        if self._entry_needs_reading:
            extent.leave_out_all(self._entry.ranges)

    def by_code(self, place: Place) -> Rule | None:
        if self._go.at(place.lookup):
            return None
        is_root = self._entry.holds(place) or (
            self._may_be_trampoline(place.lookup) and self._fibers.is_in_trampoline(place)
        )
        return outermost(self._arch, Method.CODE) if is_root else None

    def leave_out_by_code(self, extent: Extent, reading: Reading) -> None:
        """Wherever `by_code` may give a Rule at an instruction that the reading has found."""
        extent.leave_out_all(self._entry.ranges)
        mask = self._arch.code_mask
        for seed in reading.seeds:  # a trampoline is told from the last of them
            extent.leave_out(seed & mask, seed & mask)
        if self._fibers.trampoline_before(reading, extent.start) is not None:
            extent.leave_out(extent.start, extent.end)

    def is_planted(self, pointer: int) -> bool:
        """Whether a return address that follows no call is the one that a fiber was made with."""
        address = pointer & self._arch.code_mask
        return self._may_be_trampoline(address) and self._fibers.is_planted(pointer)

    def may_be_stray(self, pointer: int) -> bool:
        """Whether what `is_planted` could as well be a function pointer, written by mistake."""
        return self._fibers.may_be_function(pointer)

    @cached_property
    def _entry_needs_reading(self) -> bool:
        """Not if its table says that it has no caller, as that of a C library's `_start` does."""
        if not self._binary.entry_point:
            return False
        stated = self._cfi.rule(self._binary.entry_point & self._arch.code_mask)
        return not stated or stated.return_address is not None

    def _may_be_trampoline(self, address: int) -> bool:
        """A landing pad or a cold part can look like one, but by its table it runs in a frame."""
        if self._go.at(address):
            return False
        rule = self._cfi.rule(address)
        if rule and rule.return_address:
            return rule.cfa == at_entry(self._arch).cfa
        return not self._exidx.landing_pads(address)

    def _as_new_thread(self, place: Place) -> Rule | None:
        """The Rule for a thread that clone has made. A table can only describe its parent.

        The bytes nearby spare most places a reading of the code, which x86_64 seldom needs.
        """
        arch, calls = self._arch, self._arch.platform.system_calls
        # The thread's function would return to its exit.
        if not (
            place.interrupted
            or re.search(calls.instruction, self._binary.read(place.address, _EXIT_REACH))
        ):
            return None
        if arch.abi.tables_are_exact and (stated := self._cfi.rule(place.lookup)):
            if not stated.return_address:  # the table knows already
                return None
            before = self._binary.read_before(place.address, _NUMBER_REACH)
            if not any(
                number.to_bytes(4, arch.isa.code_order) in before for number in calls.clones
            ):
                return None
        return self._analysis.new_thread_rule(place.address)
