"""What `tables` writes for a bare library agrees with the tables that its compiler wrote."""

from pathlib import Path

import pytest

from benchmarks import agreement
from tests.support import library

_ROWS = "x86_64", "i386", "aarch64", "ppc32", "ppc64", "ppc64le", "riscv64", "mips", "mips64el"


@pytest.mark.parametrize("row", _ROWS)
@pytest.mark.rows_take_turns(1)
def test_on_the_cxx_library(row: str, tmp_path: Path) -> None:
    """It has landing pads, cold parts, and registers that are saved on some paths only."""
    tally = agreement.compare(library(row, "libstdc++.so.6"), row, tmp_path)
    assert tally.percent("identical", "equivalent") >= agreement.TARGET
