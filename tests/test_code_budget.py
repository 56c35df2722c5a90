"""Garbage and huge functions cost a bounded number of steps, each of a bounded size."""

import random
from pathlib import Path

import pytest

from tests.support import ROWS, Program, assemble
from unspool.analysis import sweep
from unspool.analysis.analysis import Analysis
from unspool.analysis.state import MOST_SLOTS, Machine, State
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Location, Place

_STEPS = 2000


@pytest.fixture
def states(monkeypatch: pytest.MonkeyPatch) -> list[State]:
    """One for each instruction that is interpreted, under a small budget."""
    seen, execute = [], Machine.execute

    def counted(*arguments):
        seen.append(execute(*arguments))
        return seen[-1]

    monkeypatch.setattr(sweep, "STEPS_PER_SPAN", _STEPS)
    monkeypatch.setattr(Machine, "execute", counted)
    return seen


def _analysis(program: Program) -> Analysis:
    elf = ElfFile.open(program.file)
    return AnalysedBinary(elf, elf.arch).analysis


@pytest.mark.parametrize("row", ROWS)
def test_garbage(row: str, states: list[State], tmp_path: Path) -> None:
    # The assembler would mark the bytes as data, if it saw them.
    program = assemble(row, tmp_path, "func noise; begin: .rept 1 << 16; nop; .endr; endfunc noise")
    with program.file.open("r+b") as file:
        file.seek(next(program.elf.address_offsets(program["begin"])))
        file.write(random.Random(row).randbytes(1 << 16))
    _analysis(program).find(Place(program["begin"] + 0x8000, interrupted=True))
    assert _STEPS // 10 < len(states) <= 2 * _STEPS  # a step can run through a short helper


def test_both_ends_of_a_huge_function_have_rules(states: list[State], tmp_path: Path) -> None:
    body = f"sub $40, %rsp; early: .rept {10 * _STEPS}; inc %eax; .endr; late: add $40, %rsp; ret"
    program = assemble("x86_64", tmp_path, f"func huge; {body}; endfunc huge")
    analysis = _analysis(program)
    for label in ("early", "late"):
        rule = next(analysis.rules(Place(program[label], interrupted=True)))
        assert rule.cfa == Location(7, 48)
    assert len(states) <= _STEPS + 2


def test_a_fill_pattern_of_pushes_does_not_swell_the_state(
    states: list[State], tmp_path: Path
) -> None:
    program = assemble("x86_64", tmp_path, f"func fill; .fill {_STEPS}, 1, 0x55; endfunc fill")
    _analysis(program).find(Place(program["fill"], interrupted=True))
    assert max(len(state.slots) for state in states) == MOST_SLOTS < _STEPS // 10
