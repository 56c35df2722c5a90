"""Joins the parts that learn about one binary, and gives each of them the others that it needs."""

from functools import cached_property

from unspool.analysis.analysis import Analysis
from unspool.analysis.callees import Callees
from unspool.analysis.decoder import FileDecoder
from unspool.analysis.entry import EntryCode
from unspool.analysis.fibers import Fibers
from unspool.analysis.go_callers import GoCallers
from unspool.analysis.starts import Starts
from unspool.binary.call_frames import CallFrames
from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.rules.candidates import Candidates
from unspool.rules.go import Go
from unspool.rules.in_flight import MaySwitch
from unspool.rules.ordinary import OrdinaryCode
from unspool.rules.roots import Roots
from unspool.symbolize.names import Names
from unspool.table.cfi import Cfi
from unspool.table.exidx import Exidx
from unspool.table.go import GoFrames
from unspool.table.store import Store


class AnalysedBinary(Binary):
    """Each part is made when it is first needed, and keeps what it learns."""

    @cached_property
    def frames(self) -> CallFrames:
        return CallFrames(self)

    @cached_property
    def go(self) -> GoTable:
        return GoTable(self)

    @cached_property
    def plt(self) -> Plt:
        return Plt(self)

    @cached_property
    def store(self) -> Store:
        return Store(self)

    @cached_property
    def cfi(self) -> Cfi:
        return Cfi(self.arch, self.frames)

    @cached_property
    def exidx(self) -> Exidx:
        return Exidx(self)

    @cached_property
    def go_frames(self) -> GoFrames:
        return GoFrames(self.arch, self.go)

    @cached_property
    def starts(self) -> Starts:
        return Starts(self, self.frames, self.go, self.plt)

    @cached_property
    def decoder(self) -> FileDecoder:
        return FileDecoder(self, self.starts)

    @cached_property
    def callees(self) -> Callees:
        return Callees(self, self.decoder, self.plt, self.starts)

    @cached_property
    def analysis(self) -> Analysis:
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
        return EntryCode(self, self.plt, self.starts, self.decoder, self.callees, self.store)

    @cached_property
    def go_callers(self) -> GoCallers:
        return GoCallers(self, self.go, self.decoder)

    @cached_property
    def go_rules(self) -> Go:
        return Go(self.arch, self.go, self.go_frames, self.decoder, self.analysis)

    @cached_property
    def roots(self) -> Roots:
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
        return OrdinaryCode(self, self.go, self.plt, self.starts, self.analysis)

    @cached_property
    def candidates(self) -> Candidates:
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
        )

    @cached_property
    def names(self) -> Names:
        return Names(self, self.plt, self.go, self.analysis)
