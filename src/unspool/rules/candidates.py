"""Which Rules to try at a place, and in what order."""

import re
from collections.abc import Iterator

from unspool.arch import Arch
from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.code.analysis import Analysis
from unspool.code.retpolines import rule_in_retpoline
from unspool.code.starts import Starts
from unspool.frames import Method
from unspool.rule import CFA, Place, Rule, at_entry
from unspool.rules.cfi import Cfi, Row
from unspool.rules.exidx import Exidx
from unspool.rules.go import Go
from unspool.rules.guesses import frame_pointer_rules, record_rule, scan_for, scan_rules
from unspool.rules.in_flight import MaySwitch, is_register_block, register_block_rules
from unspool.rules.roots import root_before_tables, root_by_code

Methods = tuple[Method, ...]
DEFAULT_METHODS = tuple(map(Method, ("cfi", "exidx", "code", "frame-pointer", "scan", "stitched")))
# OpenSSL's SHA-2 keeps its CFA just below rsp, which no sample copies and the code does not tell.
_BELOW_SP = re.compile(rb"\x77[\x40-\x7f]\x06")


def candidates(binary: Binary, place: Place, methods: Methods) -> Iterator[Rule]:
    """Lazy: a method costs nothing until the walk has refused the Rules before it."""
    arch = binary.arch
    if Method.CODE in methods and (rule := root_before_tables(binary, place)):
        yield rule
    reads_code = place.interrupted and Method.CODE in methods
    if reads_code and (rule := rule_in_retpoline(binary, place.address)):
        yield rule
    for rule in _by_each_method(binary, place, methods):
        if not place.interrupted and is_register_block(arch, rule):
            yield from register_block_rules(arch, rule)
            return
        yield rule


def _by_each_method(binary: Binary, place: Place, methods: Methods) -> Iterator[Rule]:
    for method in methods:
        if method is Method.CFI and (function := binary.derived(GoTable).at(place.lookup)):
            rule = None
            for rule in binary.derived(Go).rules(function, place):
                yield rule
            if rule and rule.switches:  # all else would find what earlier calls left on this stack
                return
        elif method is Method.CFI and (row := binary.derived(Cfi).row(place.lookup)):
            asks = Method.CODE in methods and binary.derived(MaySwitch).at(place)
            if asks and (only := binary.derived(Analysis).switching_rules(place)) is not None:
                yield from only
                return
            if Method.CODE in methods and (
                is_doubtful(binary.arch, row, place.interrupted)
                or _leads_to_forgotten_push(binary, place, row.rule)
            ):
                yield from _corrections(binary, place, row.rule)
            yield row.rule
            if Method.SCAN in methods and _BELOW_SP.match(row.rule.cfa.expression):
                yield scan_for(binary.arch, row.rule)
                return
        elif method is Method.EXIDX and not place.interrupted:
            if rule := binary.derived(Exidx).rule(place.lookup):
                yield rule
        elif method is Method.CODE:
            calling = not place.interrupted and Method.FRAME_POINTER in methods
            if calling and binary.derived(Starts).is_v8_builtin(place.lookup):
                yield record_rule(binary.arch)  # some run in the frame of code that jumped to them
            if rule := root_by_code(binary, place):
                yield rule
            if (only := binary.derived(Analysis).switching_rules(place)) is not None:
                yield from only
                return
            yield from binary.derived(Analysis).rules(place)
        else:
            yield from guesses(binary.arch, place.interrupted, (method,))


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
    return bool(address and address.base == CFA and address.offset >= 0 and not arch.back_chain)


def _leads_to_forgotten_push(binary: Binary, place: Place, rule: Rule) -> bool:
    """Such a function's landing pad comes before the row that gives the fault away."""
    arch = binary.arch
    if not (arch.links and place.interrupted and rule[1:3] == at_entry(arch)[1:3]):
        return False
    following = binary.derived(Cfi).rule(place.lookup + 4)
    return bool(following and _forgets_a_push(arch, following))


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
    return interrupted and not row.describes_epilogues and not arch.tables_are_exact


def _corrections(binary: Binary, place: Place, stated: Rule) -> Iterator[Rule]:
    if root := root_by_code(binary, place):
        yield root
    rules = binary.derived(Analysis).sure_rules(place)
    if all(rule[1:4] != stated[1:4] for rule in rules):
        yield from rules
