"""Which Rules to try at a place, and in what order."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from unspool.analysis.extent import Extent
from unspool.analysis.retpolines import rule_in_retpoline
from unspool.frames import Method
from unspool.rule import CFA, Place, Rule, at_entry
from unspool.rules.go import Go, usual_rule
from unspool.rules.guesses import frame_pointer_rules, record_rules, scan_for, scan_rules
from unspool.rules.in_flight import MaySwitch, is_register_block, register_block_rules
from unspool.table.form import Certainty, Row, Table

if TYPE_CHECKING:
    from unspool.analysis.analysis import Analysis
    from unspool.arch import Arch
    from unspool.binary.call_frames import CallFrames
    from unspool.binary.go import GoTable
    from unspool.binary.image import Binary
    from unspool.rules.ordinary import Stretch
    from unspool.rules.roots import Roots
    from unspool.table.breakpad import BreakpadTables
    from unspool.table.cfi import Cfi
    from unspool.table.exidx import Exidx
    from unspool.table.go import GoFrames

Methods = tuple[Method, ...]
DEFAULT_METHODS = tuple(map(Method, ("cfi", "exidx", "code", "frame-pointer", "scan", "stitched")))
# OpenSSL's SHA-2 keeps its CFA just below rsp, which no sample copies and the code does not tell.
_BELOW_SP = re.compile(rb"\x77[\x40-\x7f]\x06")
_LANDING_PAD = 4  # bytes of a `bti` at a function's start


def methods_named(names: Sequence[str] | None) -> Methods:
    """Raises ValueError for a name that is no method's."""
    for name in names or ():
        if name not in (*DEFAULT_METHODS, Method.SIGNAL):
            raise ValueError(f"{name!r} is not one of {', '.join(DEFAULT_METHODS)}")
    return DEFAULT_METHODS if names is None else tuple(map(Method, dict.fromkeys(names)))


class Trust(IntEnum):
    """How a Row is taken."""

    PLAIN = 0
    CHECKED = 1  # CFI, which the code can overrule
    GO = 2


class Shortcut(NamedTuple):
    """Where the first Rule comes from, for the pcs or the return addresses in a range, or both."""

    start: int
    end: int
    table: Table
    trust: Trust
    code: Table | None = None  # to check it against, if all its Rows are doubtful
    for_both: bool = False


class Candidates:
    """`at` is the whole policy. `shortcut` and `first_rule` foretell its first answer in bulk."""

    def __init__(
        self,
        binary: Binary,
        go: GoTable,
        go_frames: GoFrames,
        go_rules: Go,
        frames: CallFrames,
        cfi: Cfi,
        exidx: Exidx,
        analysis: Analysis,
        roots: Roots,
        may_switch: MaySwitch,
        breakpad: BreakpadTables | None,
    ) -> None:
        self._binary, self._arch = binary, binary.arch
        self._go, self._go_frames, self._go_rules = go, go_frames, go_rules
        self._frames, self._cfi, self._exidx, self._breakpad = frames, cfi, exidx, breakpad
        self._analysis, self._roots, self._may_switch = analysis, roots, may_switch

    def at(self, place: Place, methods: Methods) -> Iterator[Rule]:
        """Lazy: a method costs nothing until the walk has refused the Rules before it."""
        arch = self._arch
        if Method.CODE in methods and (rule := self._roots.before_tables(place)):
            yield rule
        reads_code = place.interrupted and Method.CODE in methods
        if reads_code and (
            rule := rule_in_retpoline(self._binary, self._analysis.starts, place.address)
        ):
            yield rule
        for rule in self._by_each_method(place, methods):
            if not place.interrupted and is_register_block(arch, rule):
                yield from register_block_rules(arch, rule)
                return
            yield rule

    def _by_each_method(self, place: Place, methods: Methods) -> Iterator[Rule]:
        for method in methods:
            if method is Method.CFI and (function := self._go.at(place.lookup)):
                rule = None
                for rule in self._go_rules.rules(function, place):
                    yield rule
                if rule and rule.switches:
                    return  # all else would find what earlier calls left on this stack
            elif method is Method.CFI and (table := self._stated_at(place.lookup)):
                if not (row := table.at(place.lookup)) or not row.rules:
                    continue
                (rule,) = row.rules
                asks = Method.CODE in methods and self._may_switch.within(table)
                if asks and (only := self._analysis.switching_rules(place)) is not None:
                    yield from only
                    return
                if Method.CODE in methods and (
                    is_doubtful(self._arch, row, place.interrupted)
                    or self._leads_to_forgotten_push(place, rule)
                ):
                    if root := self._roots.by_code(place):
                        yield root
                    found = self._analysis.find(place)
                    yield from _corrections(rule, found.row) if found else ()
                yield rule
                if Method.SCAN in methods and _BELOW_SP.match(rule.cfa.expression):
                    yield scan_for(self._arch, rule)
                    return
            elif method is Method.EXIDX and not place.interrupted:
                if rule := self._exidx.rule(place.lookup):
                    yield rule
            elif method is Method.CODE:
                calling = not place.interrupted and Method.FRAME_POINTER in methods
                if calling and self._binary.is_jit_builtin(place.lookup):
                    # Some run in the frame of code that jumped to them.
                    yield from record_rules(self._arch)
                if rule := self._roots.by_code(place):
                    yield rule
                if (only := self._analysis.switching_rules(place)) is not None:
                    yield from only
                    return
                yield from self._analysis.rules(place)
            else:
                yield from guesses(self._arch, place.interrupted, (method,))

    def _stated_at(self, address: int) -> Table | None:
        table = self._cfi.table_at(address)
        return table or (self._breakpad.table_at(address) if self._breakpad else None)

    def _leads_to_forgotten_push(self, place: Place, rule: Rule) -> bool:
        """Such a function's landing pad comes before the row that gives the fault away."""
        arch = self._arch
        if not (arch.links and place.interrupted and _is_as_at_entry(arch, rule)):
            return False
        following = self._cfi.rule(place.lookup + _LANDING_PAD)
        return bool(following and _forgets_a_push(arch, following))

    def shortcut(self, stretch: Stretch, place: Place, methods: Methods) -> Shortcut | None:
        """For the places like this one in as much of its stretch as one answer covers."""
        address = place.lookup
        extent = Extent(address, stretch.start, stretch.end)
        if stretch.is_go and (go := self._go_frames.table_at(address)):
            return _shortcut(extent, go, Trust.GO) if methods[:1] == (Method.CFI,) else None
        if Method.CODE in methods:
            self._roots.leave_out_before_tables(extent)
        for method in methods:
            if method is Method.CFI:
                if table := self._cfi.table_at(address):
                    return self._by_cfi(extent, place, table, methods)
                for section in self._frames.tables():
                    extent.keep_within(*section.gap(address))
            elif method is Method.EXIDX:
                if not place.interrupted:
                    self._keep_to_exidx_entry(extent)
                    if table := self._exidx.table_at(address):
                        return _shortcut(extent, table, Trust.PLAIN)
            elif method is Method.CODE and not self._binary.is_jit_builtin(address):
                code = self._code(extent, place)
                return code and _shortcut(extent, code, Trust.PLAIN)
            else:
                break
        return None

    def _by_cfi(
        self, extent: Extent, place: Place, table: Table, methods: Methods
    ) -> Shortcut | None:
        extent.keep_within(table.start, table.end)
        if self._frames.span(extent.end - 1) != (table.start, table.end):  # another starts in it
            return None
        if Method.CODE not in methods:
            return _shortcut(extent, table, Trust.PLAIN)
        if self._may_switch.within(table):
            return None
        is_exact, links = table.rows[0].certainty is Certainty.EXACT, self._arch.links
        if place.interrupted and links:  # for `_leads_to_forgotten_push`
            if any(_forgets_a_push(self._arch, rule) for row in table.rows for rule in row.rules):
                return None
            extent.keep_within(table.start, table.end - _LANDING_PAD)
        code = self._code(extent, place) if place.interrupted and not is_exact and extent else None
        if not extent:
            return None
        for_both = methods[0] is Method.CFI and (place.interrupted or (is_exact and not links))
        return Shortcut(extent.start, extent.end, table, Trust.CHECKED, code, for_both)

    def _keep_to_exidx_entry(self, extent: Extent) -> None:
        starts = self._exidx.starts
        index = bisect_right(starts, extent.address)
        end = starts[index] if index < len(starts) else extent.end
        extent.keep_within(starts[index - 1] if index else 0, end)

    def _code(self, extent: Extent, place: Place) -> Table | None:
        if not (found := self._analysis.find(place)):
            return None
        self._roots.leave_out_by_code(extent, found.reading)
        return found.table

    def first_rule(
        self, trust: Trust, interrupted: bool, row: Row, by_code: Row | None
    ) -> Rule | None:
        """At any place with these Rows in a Shortcut's tables. None if only `at` can tell."""
        if not row.rules:
            return None
        rule = row.rules[0]
        if trust is Trust.GO:
            rule = usual_rule(rule, interrupted)
        elif trust is Trust.CHECKED and is_doubtful(self._arch, row, interrupted):
            if not by_code:
                return None
            rule = next(iter(_corrections(rule, by_code)), rule)
        return None if not interrupted and is_register_block(self._arch, rule) else rule


def _shortcut(extent: Extent, table: Table, trust: Trust) -> Shortcut | None:
    return Shortcut(extent.start, extent.end, table, trust) if extent else None


def guesses(arch: Arch, interrupted: bool, methods: Methods) -> Iterator[Rule]:
    """For code whose bytes we lack."""
    for method in methods:
        if method is Method.FRAME_POINTER:
            yield from frame_pointer_rules(arch, interrupted)
        elif method is Method.SCAN:
            yield from scan_rules(arch, interrupted)


def _corrections(stated: Rule, by_code: Row) -> tuple[Rule, ...]:
    """The Rules that overrule a doubtful one: none if the code is unsure, or agrees with it."""
    agrees = any(_agree(rule, stated) and rule.saved == stated.saved for rule in by_code.rules)
    return by_code.rules if by_code.certainty is Certainty.EXACT and not agrees else ()


def _agree(one: Rule, other: Rule) -> bool:
    return one.cfa == other.cfa and one.return_address == other.return_address


def _is_as_at_entry(arch: Arch, rule: Rule) -> bool:
    return _agree(rule, at_entry(arch))


def _forgets_a_push(arch: Arch, rule: Rule) -> bool:
    """Assembly that leaves out what was pushed before its entry, as a lazy binder's does.

    _dl_runtime_resolve:                    the PLT has pushed x16 and x30
        .cfi_rel_offset x30, 8              so they seem to lie in the caller's frame
    """
    address = rule.return_address
    return bool(address and address.base == CFA and address.offset >= 0 and not arch.abi.back_chain)


def is_doubtful(arch: Arch, row: Row, interrupted: bool) -> bool:
    """Whether CFI can be wrong here and yet pass the walk's checks."""
    (rule,) = row.rules
    if (address := rule.return_address) is None or rule.signal:
        return False
    if not interrupted and _is_as_at_entry(arch, rule):
        return True  # `push %rbx; call f` with no directive: one that calls has built a frame
    if interrupted and address.base in arch.links[1:]:
        return True  # `jal t0, __riscv_save_4`: libgcc's tables for its save routines
    if _forgets_a_push(arch, rule):
        return True
    on_stack = arch.link is None and rule.cfa.base == arch.sp and address.base == CFA
    if on_stack and rule.cfa.offset + address.offset < 0:
        return True  # assembly that counts a pop twice; a core holds a stale word down there
    if interrupted and not rule.cfa.expression and any(at.expression for _, at in rule.saved):
        # GCC leaves a realigned frame's expressions in force after they have lapsed:
        #     pop %ebp; lea -4(%ecx),%esp; ret        ebx is still said to be at ebp - 4
        return True
    # Many compilers describe a frame only once it is built, and never its end:
    #     ldp x29, x30, [sp], #32; ret                the CFA is still said to be x29 + 32
    return interrupted and row.certainty is not Certainty.EXACT
