""".eh_frame and .debug_frame, with their expressions, applied by the walk."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from fuzz.patching import patched, seed, walk_from
from fuzz.reading import write_tables
from tests.support.chain import DIALECTS, chain
from unspool.frames import Method

_ROWS = "x86_64", "i386", "aarch64", "ppc64"
_CALLERS = "root", "middle", "leaf", "varied", "computed"
_MORE = """
    func varied; .cfi_startproc; .cfi_signal_frame; .cfi_personality 0x1b, bare
        .cfi_lsda 0x1b, bare; nop; .cfi_def_cfa_offset 64; .cfi_remember_state; nop
        .cfi_register 3, 5; .cfi_val_offset 6, -8; .cfi_same_value 2; .cfi_undefined 0
        {call} bare; varied_return: nop; .cfi_restore_state; .cfi_restore 3; nop
    .cfi_endproc; endfunc varied
    func computed; .cfi_startproc
        .cfi_escape 0x0f, 14, 0x70 + {sp}, 8, 0x31, 0x12, 0x28, 0, 0
        .cfi_escape 0x33, 0x24, 0x22, 0x08, 16, 0x22, 0x96
        .cfi_escape 0x10, {return_column}, 2, 0x38, 0x1c
        .cfi_escape 0x16, 3, 8, 0x06, 0x35, 0x14, 0x17, 0x16, 0x1b, 0x23, 4
        {call} bare; computed_return: nop; nop
    .cfi_endproc; endfunc computed
"""


def seeds(folder: Path) -> Iterator[bytes]:
    for number, (row, section) in enumerate(product(_ROWS, (".eh_frame", ".debug_frame"))):
        more = _MORE.format(**DIALECTS[row]._asdict())
        yield seed(
            number, chain(row, folder, more, first=f".cfi_sections {section}"), section, section
        )


def run(data: bytes, folder: Path) -> None:
    binary = patched(data, folder)
    pcs = [binary.symbols.start_of(f"{name}_return") for name in _CALLERS]
    walk_from(binary, pcs, folder, Method.CFI)
    for table in binary.frames.tables():
        for start, end in table.spans():
            binary.cfi.table_at(end - 1)
            table.landing_pads(start)
    list(binary.audit.findings())
    write_tables(binary)
