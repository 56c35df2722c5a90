"""Garbage and huge functions cost a bounded number of steps, each of a bounded size."""

import random
from pathlib import Path
from unittest import mock

import pytest

from tests.support import ROWS, Program, assemble
from unspool.analysis import sweep
from unspool.analysis.state import Machine
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Location, Place

_STEPS = 2000


@pytest.fixture(autouse=True)
def _small_budget(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sweep, "STEPS_PER_SPAN", _STEPS)


def _opened(program: Program) -> AnalysedBinary:
    elf = ElfFile.open(program.file)
    return AnalysedBinary(elf, elf.arch)


def _instructions_read(binary: AnalysedBinary, address: int) -> int:
    return len(list(binary.analysis.table(binary.starts.stated(address)).instructions()))


@pytest.mark.parametrize("row", ROWS)
def test_garbage(row: str, tmp_path: Path) -> None:
    # The assembler would mark the bytes as data, if it saw them.
    program = assemble(row, tmp_path, "func noise; begin: .rept 1 << 16; nop; .endr; endfunc noise")
    with program.file.open("r+b") as file:
        file.seek(next(program.elf.address_offsets(program["begin"])))
        file.write(random.Random(row).randbytes(1 << 16))
    # A step can reach an instruction that it does not run.
    assert _STEPS // 20 < _instructions_read(_opened(program), program["begin"]) <= 2 * _STEPS


def test_both_ends_of_a_huge_function_have_rules(tmp_path: Path) -> None:
    body = f"sub $40, %rsp; early: .rept {10 * _STEPS}; inc %eax; .endr; late: add $40, %rsp; ret"
    program = assemble("x86_64", tmp_path, f"func huge; {body}; endfunc huge")
    binary = _opened(program)
    for label in ("early", "late"):
        rule = next(binary.analysis.rules(Place(program[label], interrupted=True)))
        assert rule.cfa == Location(7, 48)
    assert _instructions_read(binary, program["huge"]) <= _STEPS


def test_a_fill_pattern_of_pushes_does_not_swell_the_state(tmp_path: Path) -> None:
    program = assemble("x86_64", tmp_path, f"func fill; .fill {_STEPS}, 1, 0x55; endfunc fill")
    state = Machine(_opened(program).decoder).start
    for count in range(_STEPS):
        state = state.after(program["fill"] + count)
    assert 32 < len(state.slots) < _STEPS // 10


def test_check_sweeps_a_function_of_over_a_megabyte_once(tmp_path: Path) -> None:
    huge = "func huge; .fill (1 << 20) + 200, 1, 0x50; ret; endfunc huge"
    program = assemble("x86_64", tmp_path, f"{huge}; func later; ret; endfunc later")
    binary = _opened(program)
    with mock.patch.object(binary.analysis, "swept", wraps=binary.analysis.swept) as swept:
        findings = list(binary.audit.findings())
    assert [call.args[0].start for call in swept.call_args_list].count(program["huge"]) == 1
    assert {program["huge"], program["later"]} <= {finding.start for finding in findings}


def test_a_fill_pattern_of_returns_makes_a_bounded_number_of_pieces(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(sweep, "MOST_PIECES", 50)
    program = assemble("x86_64", tmp_path, "func fill; .fill 499, 1, 0xC3; last: ret; endfunc fill")
    binary = _opened(program)
    assert len(binary.analysis.swept(binary.starts.stated(program["fill"])).pieces) == 50
    assert next(binary.analysis.rules(Place(program["last"], True))).cfa == Location(7, 8)
