"""Joins the parts that learn about one binary, and gives each of them the others that it needs."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.table.store import Store

if TYPE_CHECKING:
    from unspool.analysis.analysis import Analysis
    from unspool.analysis.callees import Callees
    from unspool.analysis.decoder import FileDecoder
    from unspool.analysis.entry import EntryCode
    from unspool.analysis.go_callers import GoCallers
    from unspool.analysis.starts import Starts
    from unspool.binary.call_frames import CallFrames
    from unspool.binary.plt import Plt
    from unspool.binary.variables import Variables
    from unspool.rules.audit import Audit
    from unspool.rules.candidates import Candidates
    from unspool.rules.go import Go
    from unspool.rules.ordinary import OrdinaryCode
    from unspool.rules.roots import Roots
    from unspool.symbolize.names import Names
    from unspool.table.breakpad import BreakpadTables
    from unspool.table.cfi import Cfi
    from unspool.table.exidx import Exidx
    from unspool.table.go import GoFrames


class AnalysedBinary(Binary):
    """Each part is imported and made when first needed, which in a warm run few of them are."""

    @property
    def is_analysed(self) -> bool:
        return "store" in vars(self)

    def save(self) -> None:
        if self.is_analysed:
            self.store.save()

    @cached_property
    def frames(self) -> CallFrames:
        from unspool.binary.call_frames import CallFrames

        return CallFrames(self)

    @cached_property
    def go(self) -> GoTable:
        return GoTable(self)

    @cached_property
    def plt(self) -> Plt:
        from unspool.binary.plt import Plt

        return Plt(self)

    @cached_property
    def variables(self) -> Variables:
        from unspool.binary.variables import Variables

        return Variables((self.elf, self.debug))

    @cached_property
    def store(self) -> Store:
        return Store(self)

    @cached_property
    def cfi(self) -> Cfi:
        from unspool.table.cfi import Cfi

        return Cfi(self.arch, self.frames)

    @cached_property
    def exidx(self) -> Exidx:
        from unspool.table.exidx import Exidx

        return Exidx(self)

    @cached_property
    def breakpad_tables(self) -> BreakpadTables | None:
        if not self.symbol_file:
            return None
        from unspool.table.breakpad import BreakpadTables

        return BreakpadTables(self.arch, self.symbol_file, self.elf.load_address)

    @cached_property
    def go_frames(self) -> GoFrames:
        from unspool.table.go import GoFrames

        return GoFrames(self.arch, self.go)

    @cached_property
    def starts(self) -> Starts:
        from unspool.analysis.starts import Starts

        return Starts(self, self.frames, self.go, self.plt)

    @cached_property
    def decoder(self) -> FileDecoder:
        from unspool.analysis.decoder import FileDecoder

        return FileDecoder(self, self.starts)

    @cached_property
    def callees(self) -> Callees:
        from unspool.analysis.callees import Callees

        return Callees(self, self.decoder, self.plt, self.starts)

    @cached_property
    def analysis(self) -> Analysis:
        from unspool.analysis.analysis import Analysis

        return Analysis(
            self,
            self.frames,
            self.cfi,
            self.plt,
            self.starts,
            self.decoder,
            self.callees,
            self.store,
        )

    @cached_property
    def entry_code(self) -> EntryCode:
        from unspool.analysis.entry import EntryCode

        return EntryCode(self, self.plt, self.starts, self.decoder, self.callees, self.store)

    @cached_property
    def go_callers(self) -> GoCallers:
        from unspool.analysis.go_callers import GoCallers

        return GoCallers(self, self.go, self.decoder)

    @cached_property
    def go_rules(self) -> Go:
        from unspool.rules.go import Go

        return Go(self.arch, self.go, self.go_frames, self.decoder, self.analysis)

    @cached_property
    def roots(self) -> Roots:
        from unspool.analysis.fibers import Fibers
        from unspool.rules.roots import Roots

        return Roots(
            self,
            self.go,
            self.cfi,
            self.exidx,
            self.analysis,
            self.entry_code,
            Fibers(self.analysis),
        )

    @cached_property
    def ordinary_code(self) -> OrdinaryCode:
        from unspool.rules.ordinary import OrdinaryCode

        return OrdinaryCode(self, self.frames, self.go, self.plt, self.starts, self.analysis)

    @cached_property
    def candidates(self) -> Candidates:
        from unspool.rules.candidates import Candidates
        from unspool.rules.in_flight import MaySwitch

        return Candidates(
            self,
            self.go,
            self.go_frames,
            self.go_rules,
            self.frames,
            self.cfi,
            self.exidx,
            self.analysis,
            self.roots,
            MaySwitch(self),
            self.breakpad_tables,
        )

    @cached_property
    def audit(self) -> Audit:
        from unspool.rules.audit import Audit

        return Audit(self.analysis, self.cfi, self.exidx, self.go)

    @cached_property
    def names(self) -> Names:
        from unspool.symbolize.names import Names

        return Names(self, self.plt, self.go, self.analysis)
