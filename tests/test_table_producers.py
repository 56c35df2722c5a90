"""CFI and EXIDX give one table for a whole function."""

import struct
from pathlib import Path

import pytest

from tests.support.chain import chain
from unspool.arch import ARCHES
from unspool.binary.frame_table import FrameTable
from unspool.modules.locate import Locator
from unspool.table.cfi import FdeTables
from unspool.table.form import Certainty, Table

_PUSH = "stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset 30, -8"
_POP = "ldp x29, x30, [sp], 16"
_FUNCTIONS = f"""
    func whole; .cfi_startproc; {_PUSH}; nop; {_POP}; .cfi_restore 30; .cfi_def_cfa_offset 0; ret
    .cfi_endproc; endfunc whole
    func twin; .cfi_startproc; {_PUSH}; {_POP}; .cfi_restore 30; .cfi_def_cfa_offset 0; ret
    .cfi_endproc; endfunc twin
    func no_epilogue; .cfi_startproc; {_PUSH}; {_POP}; ret; .cfi_endproc; endfunc no_epilogue
    func damaged; .cfi_startproc; {_PUSH}; nop; .cfi_escape 0x0b; ret; .cfi_endproc; endfunc damaged
"""


def _frame_sizes(table: Table) -> dict[int, int | None]:
    """By the offset from which on each holds."""
    return {
        start - table.start: row.rules[0].cfa.offset if row.rules else None
        for start, row in zip(table.starts, table.rows, strict=True)
    }


def test_an_fde(tmp_path: Path) -> None:
    program = chain("aarch64", tmp_path, _FUNCTIONS)
    cfi = Locator([program.sysroot]).open(program.file).cfi
    whole, twin, no_epilogue, damaged = (
        cfi.table_at(program[name]) for name in ("whole", "twin", "no_epilogue", "damaged")
    )
    assert (whole.start, whole.end) == (program["whole"], program["whole"] + 16)
    assert cfi.table_at(whole.end - 1) is whole
    assert _frame_sizes(whole) == {0: 0, 4: 16, 12: 0}
    assert whole.rows[0] is whole.rows[2] and whole.rows[1] is twin.rows[1]
    assert {row.certainty for row in whole.rows} == {Certainty.EXACT}
    assert {row.certainty for row in no_epilogue.rows} == {Certainty.AT_CALLS}
    assert _frame_sizes(damaged) == {0: 0, 4: 16, 8: None}


def test_an_entry_of_exidx(tmp_path: Path) -> None:
    functions = "func __aeabi_unwind_cpp_pr0; nop;" + "".join(
        f"func {name}; .fnstart; .save {{r4, lr}}; .pad #{pad}; nop; nop; .fnend; endfunc {name}\n"
        for name, pad in {"small": 8, "large": 64, "small_too": 8}.items()
    )
    program = chain("arm", tmp_path, functions)
    exidx = Locator([program.sysroot]).open(program.file).exidx
    small, large, small_too = (exidx.table_at(program[n]) for n in ("small", "large", "small_too"))
    assert (large.start, large.end) == (program["large"], program["small_too"])
    assert exidx.table_at(large.end - 1) is large
    assert (_frame_sizes(small), _frame_sizes(large)) == ({0: 16}, {0: 72})
    assert small.rows[0] is small_too.rows[0] and small.rows[0].certainty is Certainty.AT_CALLS


def _debug_frame(program: bytes) -> FrameTable:
    """With one FDE, for a gigabyte of x86_64 code at 0x1000."""
    cie = bytes.fromhex("ffffffff 01 00 01 78 10  0c0708 9001")
    fde = struct.pack("<IQQ", 0, 0x1000, 1 << 30) + program
    data = b"".join(struct.pack("<I", len(entry)) + entry for entry in (cie, fde))
    return FrameTable(data, 0, 8, False, False, 2**64 - 1)


@pytest.mark.usefixtures("no_hang")
def test_an_fde_of_endless_rows_is_cut_short() -> None:
    section = _debug_frame(bytes.fromhex("41 0e10 41 0e08") * 500_000)
    table = FdeTables(ARCHES["x86_64"], section).table_at(0x1000)
    assert len(table.rows) < 200_000
    assert table.at(0x1001).rules[0].cfa.offset == 16 and not table.at(table.end - 1).rules


@pytest.mark.usefixtures("no_hang")
def test_a_section_of_endless_distinct_rows_is_cut_short() -> None:
    every_register = b"".join(bytes([0x05, column, 1]) for column in range(128))
    changes = b"".join(bytes([0x41, 0x80, n & 127 | 128, n >> 7]) for n in range(16_000))
    section = _debug_frame(every_register + changes)
    rows = section.fde(0x1000).rows
    assert 1000 < len(rows) < 8000
    assert section.stated(rows[-2]) and section.stated(rows[-1]) is None
