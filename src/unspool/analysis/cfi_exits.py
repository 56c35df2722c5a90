"""A function's exits from its CFI and one pass of the decoder, where CFI is exact.

    f:  push %rbx               CFA = rsp + 16
        jne  f.cold             it leaves with its frame
        pop  %rbx               CFA = rsp + 8
        jmp  g                  it leaves frameless, as a tail call does

A profile asks this of hundreds of functions, and interpreting one takes ten times as long.
"""

from unspool.analysis.decoder import Decoder
from unspool.analysis.jumps import jumps_out
from unspool.analysis.starts import Starts
from unspool.binary.image import Binary
from unspool.rule import at_entry
from unspool.table.cfi import Cfi
from unspool.table.form import Exit
from unspool.table.lookup import best_rule


def exits_by_cfi(
    binary: Binary, cfi: Cfi, starts: Starts, decoder: Decoder, start: int
) -> list[Exit] | None:
    """None if only the interpreter can tell."""
    if not binary.arch.abi.tables_are_exact:
        return None
    if binary.is_jit_builtin(start):  # nearly all dispatch
        return [Exit(start, None, None, frameless=True)]
    span, table, entry = starts.stated(start), cfi.table_at(start), at_entry(binary.arch)
    if not (span and table and span.start == table.start == start and span.end == table.end):
        return None

    def is_frameless(address: int) -> bool:
        rule = best_rule(table, address)
        return rule is not None and rule.cfa == entry.cfa

    if not is_frameless(start) or (jumps := jumps_out(decoder, start, span.end)) is None:
        return None
    exits = [Exit(start, jump.target, jump.slot, is_frameless(jump.address)) for jump in jumps]
    return [jump for jump in dict.fromkeys(exits) if jump.frameless or jump.target is not None]
