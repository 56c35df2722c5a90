"""Which Rules to try at a place, and in what order."""

import re
from collections.abc import Iterator

from unspool.analysis.analysis import Analysis
from unspool.analysis.retpolines import rule_in_retpoline
from unspool.arch import Arch
from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.frames import Method
from unspool.rule import CFA, Place, Rule, at_entry
from unspool.rules.go import Go
from unspool.rules.guesses import frame_pointer_rules, record_rule, scan_for, scan_rules
from unspool.rules.in_flight import MaySwitch, is_register_block, register_block_rules
from unspool.rules.roots import Roots
from unspool.table.cfi import Cfi, Row
from unspool.table.exidx import Exidx

Methods = tuple[Method, ...]
DEFAULT_METHODS = tuple(map(Method, ("cfi", "exidx", "code", "frame-pointer", "scan", "stitched")))
# OpenSSL's SHA-2 keeps its CFA just below rsp, which no sample copies and the code does not tell.
_BELOW_SP = re.compile(rb"\x77[\x40-\x7f]\x06")


class Candidates:
    def __init__(
        self,
        binary: Binary,
        go: GoTable,
        go_rules: Go,
        cfi: Cfi,
        exidx: Exidx,
        analysis: Analysis,
        roots: Roots,
        may_switch: MaySwitch,
    ) -> None:
        self._binary, self._arch = binary, binary.arch
        self._go, self._go_rules, self._cfi, self._exidx = go, go_rules, cfi, exidx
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
                if (
                    rule and rule.switches
                ):  # all else would find what earlier calls left on this stack
                    return
            elif method is Method.CFI and (row := self._cfi.row(place.lookup)):
                asks = Method.CODE in methods and self._may_switch.at(place)
                if asks and (only := self._analysis.switching_rules(place)) is not None:
                    yield from only
                    return
                if Method.CODE in methods and (
                    is_doubtful(self._arch, row, place.interrupted)
                    or self._leads_to_forgotten_push(place, row.rule)
                ):
                    yield from self._corrections(place, row.rule)
                yield row.rule
                if Method.SCAN in methods and _BELOW_SP.match(row.rule.cfa.expression):
                    yield scan_for(self._arch, row.rule)
                    return
            elif method is Method.EXIDX and not place.interrupted:
                if rule := self._exidx.rule(place.lookup):
                    yield rule
            elif method is Method.CODE:
                calling = not place.interrupted and Method.FRAME_POINTER in methods
                if calling and self._binary.is_jit_builtin(place.lookup):
                    yield record_rule(
                        self._arch
                    )  # some run in the frame of code that jumped to them
                if rule := self._roots.by_code(place):
                    yield rule
                if (only := self._analysis.switching_rules(place)) is not None:
                    yield from only
                    return
                yield from self._analysis.rules(place)
            else:
                yield from guesses(self._arch, place.interrupted, (method,))

    def _leads_to_forgotten_push(self, place: Place, rule: Rule) -> bool:
        """Such a function's landing pad comes before the row that gives the fault away."""
        arch = self._arch
        if not (arch.links and place.interrupted and rule[1:3] == at_entry(arch)[1:3]):
            return False
        following = self._cfi.rule(place.lookup + 4)
        return bool(following and _forgets_a_push(arch, following))

    def _corrections(self, place: Place, stated: Rule) -> Iterator[Rule]:
        if root := self._roots.by_code(place):
            yield root
        rules = self._analysis.sure_rules(place)
        if all(rule[1:4] != stated[1:4] for rule in rules):
            yield from rules


def guesses(arch: Arch, interrupted: bool, methods: Methods) -> Iterator[Rule]:
    """For code whose bytes we lack."""
    for method in methods:
        if method is Method.FRAME_POINTER:
            yield from frame_pointer_rules(arch, interrupted)
        elif method is Method.SCAN:
            yield from scan_rules(arch, interrupted)


def _forgets_a_push(arch: Arch, rule: Rule) -> bool:
    """Assembly that leaves out what was pushed before its entry, as a lazy binder's does."""
    address = rule.return_address
    return bool(address and address.base == CFA and address.offset >= 0 and not arch.abi.back_chain)


def is_doubtful(arch: Arch, row: Row, interrupted: bool) -> bool:
    """Whether a table can be wrong here and yet pass the walk's checks."""
    rule, address = row.rule, row.rule.return_address
    if address is None or rule.signal:
        return False
    if not interrupted and rule[1:3] == at_entry(arch)[1:3]:
        return True  # a function that calls has nearly always built a frame
    if interrupted and address.base in arch.links[1:]:
        return True  # libgcc's tables for its save routines
    if _forgets_a_push(arch, rule):
        return True
    on_stack = arch.link is None and rule.cfa.base == arch.sp and address.base == CFA
    if on_stack and rule.cfa.offset + address.offset < 0:
        return True  # assembly that counts a pop twice; a core holds a stale word down there
    if interrupted and row.mixes_expressions:
        return True  # GCC leaves a realigned frame's expressions in force after they have lapsed
    # Many compilers describe a frame only once it is built, and never its end.
    return interrupted and not row.describes_epilogues and not arch.abi.tables_are_exact
