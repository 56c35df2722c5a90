"""Every row of call frame information in whole libraries, against pyelftools."""

from bisect import bisect_right

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from tests.support import library
from unspool.binary.frame_table import FrameTable, How

_HOW = {
    "UNDEFINED": How.UNDEFINED,
    "OFFSET": How.AT_OFFSET,
    "VAL_OFFSET": How.IS_OFFSET,
    "REGISTER": How.IN_REGISTER,
    "EXPRESSION": How.AT_EXPRESSION,
    "VAL_EXPRESSION": How.IS_EXPRESSION,
}
_ARGS_SIZE = 0x2E  # changes no row, and pyelftools refuses it
_VECTOR_REGISTERS = 128  # the first column that the walk has no use for


def _cells(row: dict) -> tuple:
    return tuple(
        (column, _HOW[rule.type], bytes(rule.arg) if "EXPRESSION" in rule.type else rule.arg or 0)
        for column, rule in sorted((k, v) for k, v in row.items() if isinstance(k, int))
        if column < _VECTOR_REGISTERS and rule.type != "SAME_VALUE"
    )


@pytest.mark.parametrize(
    ("row", "name"),
    [
        ("x86_64", "libc.so.6"),
        ("i386", "libm.so.6"),
        ("aarch64", "libc.so.6"),
        ("ppc32", "libm.so.6"),
        ("ppc64", "libc.so.6"),
        ("ppc64le", "libgcc_s.so.1"),
        ("riscv64", "libstdc++.so.6"),
    ],
)
@pytest.mark.pitfall("remembered rows")
@pytest.mark.rows_take_turns(3)
def test_rows_equal_those_of_pyelftools(row: str, name: str) -> None:
    with library(row, name).open("rb") as file:
        elf = ELFFile(file)
        section = elf.get_section_by_name(".eh_frame")
        shape = elf.elfclass // 8, not elf.little_endian, True, 2**elf.elfclass - 1
        table = FrameTable(section.data(), section["sh_addr"], *shape)
        entries = elf.get_dwarf_info(follow_links=False).EH_CFI_entries()
    spans = []
    for fde in (entry for entry in entries if isinstance(entry, FDE) and entry["address_range"]):
        spans.append((fde["initial_location"], fde["initial_location"] + fde["address_range"]))
        fde.instructions = [i for i in fde.instructions if i.opcode != _ARGS_SIZE]
        rows, ours = fde.get_decoded().table, table.fde(fde["initial_location"])
        for expected, end in zip(rows, [*(r["pc"] for r in rows[1:]), spans[-1][1]], strict=True):
            for address in {expected["pc"], end - 1} if expected["pc"] < end else ():
                found = table.stated(ours.rows[bisect_right(ours.starts, address) - 1])
                cfa = expected["cfa"]
                if cfa.expr:
                    assert found.base == bytes(cfa.expr), hex(address)
                else:
                    assert (found.base, found.offset) == (cfa.reg, cfa.offset), hex(address)
                assert found.registers == _cells(expected), hex(address)
                assert found.return_column == fde.cie["return_address_register"]
                assert found.signal == (b"S" in fde.cie["augmentation"])
    assert len(spans) > 100
    assert table.spans() == sorted(spans)
