"""Where a table is wrong, or holds only at calls, the code decides."""

import pytest

from tests.support.executed import Recorder, assert_exact, tally, unwind


@pytest.mark.parametrize("row", ["x86_64", "i386", "aarch64", "ppc32", "riscv64"])
def test_assembly_that_describes_none_of_its_frame(
    row: str, tmp_path_factory: pytest.TempPathFactory
) -> None:
    cases = [Recorder(tmp_path_factory)("wrong_cfi.c", row)]
    assert tally(unwind(cases, "full", "--methods", "cfi")).failures
    assert_exact(unwind(cases, "full"))


@pytest.mark.parametrize("row", ["thumb", "aarch64", "ppc64le", "riscv64"])
def test_clang_s_tables_between_calls(row: str, tmp_path_factory: pytest.TempPathFactory) -> None:
    cases = [Recorder(tmp_path_factory)("frames.c", row, clang=True)]
    assert tally(unwind(cases, "full", "--methods", "cfi,exidx")).failures
    assert_exact(unwind(cases, "full"))
