"""The summary's advice on a profile that is mostly an interpreter, or JIT code with no names."""

from pathlib import Path

import pytest

from tests.support import PID, PerfData, unspool
from tests.support.programs import build

_JIT = 0x4000_0000
_SOURCE = "void _PyEval_EvalFrameDefault(void) {} int main(void) {}"


def _summary(folder: Path, program_name: str, **counts: int) -> str:
    """Of so many samples in generated code, in the evaluation loop, and in `main`."""
    program = build("x86_64", folder, _SOURCE, "-O0 -no-pie", name=f"{program_name}.c")
    recording = PerfData.of(program)
    recording.mmap("//anon", _JIT, 1 << 20, _JIT)
    places = {"jit": _JIT, "loop": program["_PyEval_EvalFrameDefault"], "main": program["main"]}
    for place, count in counts.items():
        for _ in range(count):
            recording.sample(places[place])
    return unspool("report", recording.write(folder), "--sysroot", program.sysroot).err


@pytest.mark.parametrize(
    ("program", "counts", "advice"),
    [
        ("python3", {"loop": 3, "main": 1}, "75% of the samples are under Python's interpreter"),
        ("python3", {"loop": 3, "main": 1}, "run Python 3.12 or later with -X perf"),
        ("node", {"jit": 3, "main": 1}, "no names; run node with --perf-prof"),
        ("other", {"jit": 1}, "have its runtime write a perf map or a jitdump"),
    ],
)
def test_mostly(program: str, counts: dict[str, int], advice: str, tmp_path: Path) -> None:
    assert advice in _summary(tmp_path, program, **counts)


def test_half_is_not_most(tmp_path: Path) -> None:
    summary = _summary(tmp_path, "python3", loop=2, jit=1, main=1)
    assert "4 samples" in summary and "are under" not in summary


def test_the_flag_was_given(tmp_path: Path) -> None:
    (tmp_path / f"perf-{PID}.map").write_text(f"{_JIT:x} 10 py::work:app.py\n")
    summary = _summary(tmp_path, "python3", loop=9, jit=1)
    assert "10 samples" in summary and "are under" not in summary
