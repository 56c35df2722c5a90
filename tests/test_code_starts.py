"""A function with no name is known by its start, so that its samples add up."""

from collections import Counter
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.samples import Sample
from tests.support import ROWS, unspool
from tests.support.executed import stepped, unwind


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
    for start, count in counts.items():
        assert own[f"{case.name}+{start:#x}"] == f"{count / len(samples):.2%}"
