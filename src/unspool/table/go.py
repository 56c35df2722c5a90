"""Tables from the frame sizes that Go's runtime keeps. rules/go.py knows where they mislead."""

from unspool.arch import Arch
from unspool.binary.go import GoFunction, GoTable
from unspool.frames import Method
from unspool.memo import Memo
from unspool.rule import CFA, Location, Rule
from unspool.table.form import Certainty, Row, Table


def lost_in_calls(arch: Arch) -> int:
    """No register but the goroutine's outlives a call."""
    goroutine = arch.slot_named(arch.abi.go.goroutine or "")
    return sum(1 << slot for slot in arch.preserved if slot != goroutine)


def frame_rule(arch: Arch, sp: Location, size: int) -> Rule:
    """While a function calls, whose stack pointer is `sp` and has fallen by `size`."""
    habits, pointer, lost = arch.abi.go, arch.frame_pointers[0], lost_in_calls(arch)
    if arch.link is None:
        whole, found = size + arch.word, Location(CFA, -arch.word, load=True)
    else:
        whole, found = size, Location(CFA, -size, load=True) if size else Location(arch.link)
    rule = Rule(Method.CFI, sp._replace(offset=sp.offset + whole), found, lost=lost)
    if not size:
        return rule._replace(lost=lost & ~(1 << pointer))
    if habits.saved_pointer is None:
        return rule
    at = habits.saved_pointer - (0 if habits.from_cfa else whole)
    return rule._replace(saved=((pointer, Location(CFA, at, load=True)),))


class GoFrames:
    """The CFA and the return address hold everywhere; a saved frame pointer only at calls."""

    def __init__(self, arch: Arch, functions: GoTable) -> None:
        self._arch, self._functions = arch, functions
        self._tables, self._rows = Memo(self._table), Memo(self._row)

    def table_at(self, address: int) -> Table | None:
        function = self._functions.at(address)
        return function and self._tables[function]

    def _table(self, function: GoFunction) -> Table:
        sizes = dict(self._functions.frame_sizes(function))
        rows = [self._rows[size] for size in sizes.values()]
        return Table(Method.CFI, function.start, function.end, list(sizes), rows)

    def _row(self, size: int | None) -> Row:
        if size is None:
            return Row((), Certainty.EXACT)
        rule = frame_rule(self._arch, Location(self._arch.sp), size)
        return Row((rule,), Certainty.AT_CALLS if rule.saved else Certainty.EXACT)
