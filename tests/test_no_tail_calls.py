"""--no-tail-calls, with a program whose `bar` jumps to `foo`, which jumps to `f`."""

from pathlib import Path

import pytest

from benchmarks.referee import write_inputs
from benchmarks.referee.recording.recipes import PROGRAMS
from tests.support import unspool
from tests.support.executed import stepped, unwind
from tests.support.tracing import SOURCES, Stacks, link, trace


@pytest.mark.usefixtures("empty_cache")
def test_only_those_frames_go_whatever_the_cache_holds() -> None:
    case = stepped("tails.c", "aarch64")
    without, whole, again = (
        [each.stack["frames"] for each in unwind([case], "notables", *option)]
        for option in (["--no-tail-calls"], [], ["--no-tail-calls"])
    )
    real = [[frame for frame in frames if frame["kind"] != "tail-call"] for frames in whole]
    assert without == again == real != whole


def test_a_stored_profile(tmp_path: Path) -> None:
    inputs = write_inputs([stepped("tails.c", "aarch64")], tmp_path, "notables")
    recording, stored = (inputs.perf_data, "--sysroot", inputs.sysroot), tmp_path / "a.callgrind"
    unspool("report", *recording, "-o", stored)
    whole = unspool("report", "--format=folded", stored).out
    without = unspool("report", "--format=folded", "--no-tail-calls", stored).out
    assert "main;bar;foo;f" in whole and "main;f" in without
    assert without == unspool("report", "--format=folded", "--no-tail-calls", *recording).out


def test_a_trace(tmp_path: Path) -> None:
    program = link("aarch64", tmp_path / "tails", f"-I{PROGRAMS}", SOURCES / "tails.c")
    whole, without = (trace(tmp_path, *each, program).stacks for each in ([], ["--no-tail-calls"]))

    def callers(stacks: Stacks, function: str) -> set[tuple[str, ...]]:
        return {stack[stack.index("main") : -1] for stack in stacks if stack[-1] == function}

    assert callers(whole, "f") == {("main", "bar", "foo")}
    assert callers(whole, "rand_r") == {("main", "imports")}  # by way of the PLT
    assert callers(without, "f") == callers(without, "rand_r") == {("main",)}
    assert ("main", "f") in callers(without, "leaf") and without.total() == whole.total()
