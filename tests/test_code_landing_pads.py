"""Code that only an exception leads to."""

import pytest

from tests.support.executed import Recorder, assert_exact, unwind


@pytest.mark.parametrize("row", ["i386", "thumb"])
@pytest.mark.rows_take_turns(1)
def test_cleanups_and_handlers_run_in_their_function_s_frame(
    row: str, tmp_path_factory: pytest.TempPathFactory
) -> None:
    case = Recorder(tmp_path_factory)("landing.cpp", row)
    for level in ("notables", "bare"):
        assert_exact([each for each in unwind([case], level) if each.in_program])
