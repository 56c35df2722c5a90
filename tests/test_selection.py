"""The rows that take turns in `make test`."""

import pytest

from tests.support import ROWS
from tests.support.selection import on_turn


@pytest.mark.parametrize("count", range(1, len(ROWS) + 1))
def test_each_row_gets_as_many_turns_as_any_other(count: int) -> None:
    turns = [on_turn(set(ROWS), count, turn) for turn in range(len(ROWS))]
    assert {len(rows) for rows in turns} == {count}
    assert [sum(row in rows for rows in turns) for row in ROWS] == [count] * len(ROWS)


def test_a_test_of_some_rows_runs_each_in_its_turn_and_with_the_other_tests() -> None:
    some = {"i386", "thumb", "ppc64"}
    turns = {turn: on_turn(some, 1, turn) for turn in range(len(ROWS))}
    assert set().union(*turns.values()) == some
    for turn, rows in turns.items():
        shared = some & on_turn(set(ROWS), 3, turn)
        assert rows <= shared or not shared
