"""A function with no name is known by its start, so that its samples add up."""

from collections import Counter
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.samples import Sample
from tests.support import ROWS, assemble, output, unspool
from tests.support.executed import stepped, unwind
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place


def _true_start(sample: Sample, depth: int = 0) -> int | None:
    """In the program's own addresses. None in a library or a PLT stub."""
    program = sample.case.modules[0]
    address = sample.truth.frames[depth] - bool(depth)
    return sample.case.symbols(program).owner(address - program.bias)


@pytest.mark.parametrize("row", ROWS)
def test_frames_have_their_function_s_address(row: str) -> None:
    found, true = set(), set()
    for sample, stack in unwind([stepped("chain.c", row)], "bare"):
        frames = [frame for frame in stack["frames"] if frame["kind"] == "call"]
        for depth, address in enumerate(sample.truth.frames):
            if start := _true_start(sample, depth):
                true.add((hex(address), hex(start)))
                found.add((frames[depth]["address"], frames[depth]["function_address"]))
    assert found == true and true


def test_report_has_one_line_a_function(tmp_path: Path) -> None:
    case = stepped("chain.c", "thumb")
    perf_data, sysroot, samples = referee.write_inputs([case], tmp_path, "bare")
    table = unspool("report", perf_data, "--sysroot", sysroot, "--top", "0").out
    own = {fields[-1]: fields[0] for fields in map(str.split, table.splitlines()[2:])}
    counts = Counter(filter(None, map(_true_start, samples)))
    assert len(counts) == 6
    symbols = case.symbols(case.modules[0])
    for start, count in counts.items():
        name = "main" if symbols.at(start).name == "main" else f"{case.name}+{start:#x}"
        assert own[name] == f"{count / len(samples):.2%}"


def test_a_call_at_a_function_s_end_is_not_the_next_function_s(tmp_path: Path) -> None:
    source = """
        func caller; push {r4, lr}; bl fails; pop {r4, pc}; endfunc caller
        func hangs; b hangs; endfunc hangs
        func fails; push {r4, lr}; bl hangs; endfunc fails
        func uncalled; push {r4, lr}; pop {r4, pc}; endfunc uncalled
    """
    program = assemble("thumb", tmp_path, source)
    output("arm-linux-gnueabihf-strip", "-o", tmp_path / "stripped", program.file)
    elf = ElfFile.open(tmp_path / "stripped")
    start_at = AnalysedBinary(elf, elf.arch).analysis.function_start
    assert start_at(Place(program["uncalled"], interrupted=False, thumb=True)) == program["fails"]
    assert start_at(Place(program["uncalled"], interrupted=True, thumb=True)) == program["uncalled"]
