"""A real program on every row, stepped under qemu-user and unwound at each instruction."""

import pytest

from benchmarks import referee
from tests.support import ROWS
from tests.support.command import completed
from tests.support.executed import Recorder

LEAST_EXACT = {"full": 0.995, "notables": 0.99, "bare": 0.97}
MOST_CONFIDENTLY_WRONG = 0.003


@pytest.mark.parametrize("row", ROWS)
def test_stacks_equal_those_that_ran(row: str, tmp_path_factory: pytest.TempPathFactory) -> None:
    case = Recorder(tmp_path_factory)("tour.c", row, lazy=True)
    assert any(record.truth.trampolines for record in case.records)
    for level, least in LEAST_EXACT.items():
        tally = referee.score([case], level, completed)
        failures = referee.as_text(tally, 5)
        assert tally.counts["samples"] > 100
        assert tally.share("exact") >= least, failures
        assert tally.share("confidently_wrong") <= MOST_CONFIDENTLY_WRONG, failures
        assert tally.counts["tail_invented"] == 0, failures
