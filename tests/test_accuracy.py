"""A real program on every row, stepped under qemu-user and unwound at each instruction."""

from pathlib import Path

import pytest

from benchmarks import referee
from tests.support import ROWS, UNSPOOL, require_row

SOURCE = Path(__file__).parent / "programs/tour.c"
# The least share of exact stacks, and the greatest of confidently wrong ones.
LIMITS = {
    "x86_64": (1, 0),
    "i386": (0.98, 0),
    "arm": (0.04, 0),
    "thumb": (0.04, 0),
    "aarch64": (0.98, 0),
    "ppc32": (0.99, 0),
    "ppc64": (0.98, 0),
    "ppc64le": (0.98, 0),
    "riscv64": (0.25, 0.003),
    "riscv32": (0.98, 0),
}


@pytest.mark.parametrize("row", ROWS)
def test_stacks_equal_those_that_ran(row: str, tmp_path: Path) -> None:
    require_row(row)
    case = referee.record_program(SOURCE, row, tmp_path)
    assert any(record.truth.trampolines for record in case.records)
    tally = referee.score([case], "full", UNSPOOL)
    exact, wrong = LIMITS[row]
    assert tally.counts["samples"] > 100
    assert tally.share("exact") >= exact, referee.as_text(tally, 5)
    assert tally.share("confidently_wrong") <= wrong, referee.as_text(tally, 5)
