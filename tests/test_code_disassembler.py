"""Random bytes neither harm the disassembler nor change how it reads others.

Each row runs in a process of its own, as this file's main, with glibc checking the heap.
"""

import random
import sys
from pathlib import Path

import pytest

from tests.support import ROWS, output
from tests.support.encodings import arch_of, pointer_to
from unspool.analysis.disassembler import Disassembler

_PIECES, _PIECE = 1000, 32


def _compare_orders(row: str) -> None:
    """All pieces by one disassembler that learns as it goes, and backward by another."""
    chance = random.Random(row)
    pieces = {_PIECE * n: chance.randbytes(_PIECE) for n in range(_PIECES)}
    one, other = (Disassembler(arch_of(row), pointer_to(row, 0)) for _ in range(2))
    forward = {at: one.read(code, at).lines for at, code in pieces.items()}
    backward = {at: other.read(code, at).lines for at, code in reversed(pieces.items())}
    for at, lines in forward.items():
        assert b"".join(line.code for line in lines) == pieces[at]
        assert [line.text for line in lines] == [line.text for line in backward[at]]
    print(sum(not line.text.startswith(".") for lines in forward.values() for line in lines))


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(4)
def test_random_instructions(row: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MALLOC_CHECK_", "3")
    monkeypatch.setenv("LD_PRELOAD", "libc_malloc_debug.so.0")  # where glibc 2.34 moved the checks
    known = output(sys.executable, "-m", __name__, row, cwd=Path(__file__).parents[1])
    assert int(known) > _PIECES * _PIECE // 16


if __name__ == "__main__":
    _compare_orders(sys.argv[1])
