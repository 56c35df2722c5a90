"""Random instructions neither harm the lifter nor change how it lifts others.

Each language runs in a process of its own, as this file's main, with glibc checking the heap.
"""

import random
import sys
from pathlib import Path

import pytest

from tests.support import ROWS, assemble, output
from unspool.analysis.lift import lifter
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary

_INSTRUCTIONS = 8000


def _decode(file: Path, pointers: list[int]) -> dict[int, object]:
    elf = ElfFile.open(file)
    decoder = AnalysedBinary(elf, elf.arch).decoder
    return {pointer: decoder.at(pointer) for pointer in pointers}


def _compare_orders(file: Path, other: Path, first: int, step: int) -> None:
    """Forward after another file's code at the same addresses, and backward in a new lifter."""
    pointers = list(range(first, first + step * _INSTRUCTIONS, step))
    _decode(other, pointers)
    forward = _decode(file, pointers)
    lifter.cache_clear()
    backward = _decode(file, pointers[::-1])
    differing = [(hex(p), forward[p], backward[p]) for p in pointers if forward[p] != backward[p]]
    assert not differing, differing[:3]
    print(sum(map(bool, forward.values())))


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(4)
def test_random_instructions(row: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    programs = []
    for name in ("one", "other"):
        (tmp_path / name).write_bytes(random.Random(row + name).randbytes(4 * _INSTRUCTIONS))
        programs.append(assemble(row, tmp_path, f'noise: .incbin "{name}"', name=f"{name}.S"))
    monkeypatch.setenv("MALLOC_CHECK_", "3")
    monkeypatch.setenv("LD_PRELOAD", "libc_malloc_debug.so.0")  # where glibc 2.34 moved the checks
    step = 2 if row == "thumb" or row.startswith("riscv") else 4
    arguments = *(program.file for program in programs), programs[0].pointer("noise"), step
    decoded = output(sys.executable, "-m", __name__, *arguments, cwd=Path(__file__).parents[1])
    assert int(decoded) > _INSTRUCTIONS // 2


if __name__ == "__main__":
    _compare_orders(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
