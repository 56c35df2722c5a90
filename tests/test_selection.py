"""The rows that take turns in `make test`."""

import pytest

from tests.support import ROWS
from tests.support.selection import on_turn


@pytest.mark.parametrize("count", range(1, len(ROWS) + 1))
def test_each_row_gets_as_many_turns_as_any_other(count: int) -> None:
    turns = [on_turn(list(ROWS), count, turn) for turn in range(len(ROWS))]
    assert {len(rows) for rows in turns} == {count}
    assert [sum(row in rows for rows in turns) for row in ROWS] == [count] * len(ROWS)
