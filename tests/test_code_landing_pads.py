"""Code that only an exception leads to."""

import pytest

from tests.support.executed import assert_exact, stepped, unwind


@pytest.mark.parametrize("row", ["i386", "thumb"])
@pytest.mark.rows_take_turns(1)
def test_cleanups_and_handlers_run_in_their_function_s_frame(row: str) -> None:
    case = stepped("landing.cpp", row)
    for level in ("notables", "bare"):
        assert_exact([each for each in unwind([case], level) if each.in_program])
