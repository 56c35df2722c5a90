"""Which tests `make test` leaves to `make test-all`.

Each row has tests of every feature. In further slow ones the rows take turns: a commit decides
whose turn it is, so that one commit always runs the same tests, and later ones run the others.
"""

import subprocess
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

from .tools import ROWS


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "test_all: runs only with --test-all")
    config.addinivalue_line("markers", "rows_take_turns(count): so many run without --test-all")
    config.addinivalue_line("markers", "on_turns(kind): without --test-all, 'odd' or 'even' ones")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--test-all", action="store_true", help="Leave no test out.")
    parser.addoption("--turn", type=int, default=_turn_of_commit(), help="Decides which rows run.")


def _turn_of_commit() -> int:
    """From its hash, since a shallow clone cannot count commits. Outside a clone it is 0."""
    here = Path(__file__).parent
    head = subprocess.run("git rev-parse HEAD", shell=True, cwd=here, capture_output=True)
    return zlib.crc32(head.stdout) % 1000


def pytest_report_header(config: pytest.Config) -> str:
    return "all rows" if config.option.test_all else f"rows: --turn {config.option.turn}"


def on_turn(rows: set[str], count: int, turn: int) -> set[str]:
    """The first `count` of the rows in this turn's queue.

    All tests have the same queue, so they share recordings and the analysis of libraries. It takes
    every third row of ROWS, in which neighbours are of one family.
    """
    start = turn % len(ROWS)
    rotated = ROWS[start:] + ROWS[:start]
    queue = rotated[0::3] + rotated[1::3] + rotated[2::3]
    return set(sorted(rows, key=queue.index)[:count])


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.test_all:
        return
    left_out = {item for item in items if item.get_closest_marker("test_all")}
    this_turn = "odd" if config.option.turn % 2 else "even"
    by_test = defaultdict(list)
    for item in items:
        if (turns := item.get_closest_marker("on_turns")) and turns.args != (this_turn,):
            left_out.add(item)
        if item.get_closest_marker("rows_take_turns"):
            by_test[item.function].append(item)
    for variants in by_test.values():
        (count,) = variants[0].get_closest_marker("rows_take_turns").args
        rows = {item.callspec.params["row"] for item in variants}
        running = on_turn(rows, count, config.option.turn)
        left_out |= {item for item in variants if item.callspec.params["row"] not in running}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
