"""Where a table is wrong, or holds only at calls, the code decides."""

from pathlib import Path

import pytest

from tests.support.executed import assert_exact, stepped, tally, unwind
from tests.support.tools import output, require_row
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Location, Place
from unspool.rules.candidates import DEFAULT_METHODS


@pytest.mark.parametrize("row", ["x86_64", "i386", "aarch64", "ppc32", "riscv64"])
def test_assembly_that_describes_none_of_its_frame(row: str) -> None:
    cases = [stepped("wrong_cfi.c", row)]
    assert tally(unwind(cases, "full", "--methods", "cfi")).failures
    assert_exact(unwind(cases, "full"))


@pytest.mark.parametrize("row", ["thumb", "aarch64", "ppc64le", "riscv64"])
def test_clang_s_tables_between_calls(row: str) -> None:
    cases = [stepped("frames.c", row, clang=True)]
    assert tally(unwind(cases, "full", "--methods", "cfi,exidx")).failures
    assert_exact(unwind(cases, "full"))


def test_a_return_address_is_never_taken_from_below_the_stack_pointer(tmp_path: Path) -> None:
    require_row("x86_64")
    (tmp_path / "a.s").write_text(
        ".type f, @function; f: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 0; pop %rbx; ret;"
        ".cfi_endproc; .size f, . - f\n"
    )
    output("gcc", "-shared", "-nostdlib", "a.s", "-o", "a.so", cwd=tmp_path)
    binary = AnalysedBinary(elf := ElfFile.open(tmp_path / "a.so"), elf.arch)
    at_pop = Place(binary.symbols.start_of("f") + 1, interrupted=True)
    rule = next(binary.candidates.at(at_pop, DEFAULT_METHODS))
    assert (rule.cfa, rule.return_address.offset) == (Location(elf.arch.sp, 16), -8)
