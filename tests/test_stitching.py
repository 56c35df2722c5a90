"""Stacks whose copy is too short, against those that really ran."""

from pathlib import Path

import pytest

from benchmarks import referee, stitching
from benchmarks.referee.inputs.callchain import kernel_chain
from benchmarks.referee.inputs.samples import replay
from tests.support import ROWS, PerfData, build, require, require_row, unspool
from tests.support.executed import Unwound, assert_exact, stepped, under
from tests.support.faults import require_native
from tests.support.perfdata import IN_USER
from tests.support.recording import require_sampling

_POINTERS = "-O2 -fno-omit-frame-pointer"


def _cut(
    case: referee.Case,
    folder: Path,
    *arguments: str,
    chains: bool = False,
    alone: bool = False,
    then_again: bool = False,
    empty: bool = False,
) -> list[Unwound]:
    """`alone` gives each sample a thread of its own. `then_again` repeats the deepest, last.

    With `empty`, nothing of a stack is copied.
    """
    inputs, arch = referee.write_inputs([case], folder, "full"), case.arch
    recording, taken = PerfData(arch.name), []
    size = 0 if empty else 1200 if arch.name.startswith("ppc64") else 800
    for start, end, flags, path, offset in case.mappings:
        recording.mmap(path or "//anon", start, end - start, offset, bool(flags & 1))
    for sample, snapshot in replay(inputs.samples):
        registers = snapshot.registers
        stack = bytes(snapshot.memory[case.stack][registers[arch.sp] - case.stack :])[:size]
        chain = [IN_USER, *kernel_chain(arch, snapshot)] * chains
        tid, cut = alone * (1000 + sample.number), len(stack) == size
        taken.append((sample, (registers["pc"], stack, dict(registers)), chain, cut, tid))
    if then_again:
        deepest = max(len(sample.truth.frames) for sample in inputs.samples)
        taken += [each for each in taken if len(each[0].truth.frames) == deepest]
    for _, state, chain, cut, tid in taken:
        recording.sample(*state, chain=chain, cut=cut, tid=tid)
    stacks = recording.unwind("--sysroot", inputs.sysroot, "--no-inline", *arguments)
    return [Unwound(each[0], stack) for each, stack in zip(taken, stacks, strict=True)]


def _stitched(unwound: list[Unwound]) -> list[Unwound]:
    return [each for each in unwound if "stitched" in each.stack.column("method")]


@pytest.mark.parametrize("row", ROWS)
def test_two_callers_with_frames_of_one_size(row: str, tmp_path: Path) -> None:
    unwound = _cut(stepped("deep.c", row), tmp_path)
    assert_exact(_stitched(unwound))
    first = under("level_6", under("left", unwound))
    assert first == _stitched(first) and {each.stack["end"] for each in first} == {"outermost"}


@pytest.mark.parametrize("row", ["x86_64", "thumb", "ppc32"])
def test_a_stack_that_could_be_either_callers_stays_cut(row: str, tmp_path: Path) -> None:
    unwound = _cut(stepped("deep.c", row), tmp_path, then_again=True)
    deepest = under("level_6", under("left", unwound))
    assert [deepest[0].stack["end"], deepest[-1].stack["end"]] == ["outermost", "stack-truncated"]


def test_it_can_be_turned_off_and_keeps_to_one_thread(tmp_path: Path) -> None:
    case = stepped("deep.c", "x86_64", _POINTERS)
    for unwound in (
        _cut(case, tmp_path / "off", "--methods", "cfi,code", chains=True),
        _cut(case, tmp_path / "alone", alone=True),
    ):
        assert not _stitched(unwound)
        assert {each.stack["end"] for each in under("level_6", unwound)} == {"stack-truncated"}


@pytest.mark.parametrize("row", [r for r in ROWS if not r.startswith(("arm", "thumb", "mips"))])
def test_the_kernels_chain_leads_on(row: str, tmp_path: Path) -> None:
    """ARM's kernel knows no frame that today's compilers make, and MIPS's walks no user stack."""
    case = stepped("deep.c", row, _POINTERS)
    unwound = _cut(case, tmp_path, chains=True, alone=True)
    assert_exact(_stitched(unwound))
    deep = [each for each in unwound if each.stack.column("function")[0] == "level_5"]
    assert len(_stitched(deep)) > 0.7 * len(deep)


def test_a_chain_is_not_followed_through_code_that_keeps_no_frame_pointer(tmp_path: Path) -> None:
    unwound = _cut(stepped("deep.c", "i386"), tmp_path, chains=True, alone=True)
    assert not _stitched(under("level_1", unwound))


@pytest.mark.parametrize("row", ["x86_64", "aarch64", "ppc32"])
def test_with_an_empty_copy_a_true_chain_is_kept(row: str, tmp_path: Path) -> None:
    case = stepped("deep.c", row, _POINTERS)
    false = {failure.sample.number for failure in referee.score_raw_chains([case]).failures}
    unwound = _cut(case, tmp_path, chains=True, empty=True)
    true = [each for each in unwound if each.sample.number not in false]
    assert under("level_5", true)
    assert_exact(true)


_DECOY = """
char *list[2];
__attribute__((noipa)) void other(void) { list[1] = (char *)__builtin_return_address(0) - BACK; }
__attribute__((noipa)) void decoy(void) { other(), list[0] = 0; }
__attribute__((noipa)) void grow(int depth) {
    volatile char page[8192];
    page[0] = depth;
    if (depth) grow(depth - 1);
    page[1] = page[0];
}
int main(void) {
    decoy();
    __asm__ volatile("mov %0, %%rbp" : : "r"(list) : "rbp");
    grow(300);
}
"""


@pytest.mark.parametrize("back", [0, 1], ids=["after another call", "in an instruction"])
def test_with_an_empty_copy_a_false_chain_is_cut(back: int, tmp_path: Path) -> None:
    """Each fault is on a new page of the stack, while rbp points at what looks like a record."""
    require_native()
    require_sampling()
    program = build("x86_64", tmp_path, _DECOY, f"-O2 -DBACK={back}")
    options = "-e", "faults", "-F", 10_000, "--format", "folded"
    folded = unspool("record", *options, program.file).out
    assert "program;grow " in folded and "decoy;grow" not in folded


def test_a_recorded_compiler(tmp_path: Path) -> None:
    require("perf")
    require_row("x86_64", cxx=True)
    (tmp_path / "a.cpp").write_text("#include <map>\n#include <sstream>\nstd::map<int, int> m{};")
    counts = stitching.compare(["g++", "-fsyntax-only", str(tmp_path / "a.cpp")], tmp_path, 2048)
    assert counts.mended > 20 * counts.wrong
