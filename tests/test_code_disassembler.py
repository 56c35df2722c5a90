"""Random instructions neither harm the disassembler nor change how it reads others.

Each row runs in a process of its own, as this file's main, with glibc checking the heap.
"""

import random
import sys
from pathlib import Path

import pytest

from tests.support import ROWS, output
from tests.support.encodings import arch_of, pointer_to
from unspool.analysis import disassembler

_INSTRUCTIONS = 8000


def _texts(row: str, noise: bytes, addresses: range) -> dict[int, str | None]:
    arch = arch_of(row)
    return {
        at: disassembler.disassemble(arch, noise[at : at + 16], pointer_to(row, at))
        for at in addresses
    }


def _compare_orders(row: str) -> None:
    """Forward after other code at the same addresses, and backward in a new context."""
    step = 2 if row == "thumb" or row.startswith("riscv") else 4
    addresses = range(0, step * _INSTRUCTIONS, step)
    noise, other = (random.Random(row + name).randbytes(addresses.stop) for name in "ab")
    _texts(row, other, addresses)
    forward = _texts(row, noise, addresses)
    disassembler._context.cache_clear()
    assert forward == _texts(row, noise, addresses[::-1])
    print(sum(map(bool, forward.values())))


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(4)
def test_random_instructions(row: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MALLOC_CHECK_", "3")
    monkeypatch.setenv("LD_PRELOAD", "libc_malloc_debug.so.0")  # where glibc 2.34 moved the checks
    known = output(sys.executable, "-m", __name__, row, cwd=Path(__file__).parents[1])
    assert int(known) > _INSTRUCTIONS // 4


if __name__ == "__main__":
    _compare_orders(sys.argv[1])
