"""programs/pitfalls.c, stepped under qemu-user and unwound at every instruction."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.files import write_cores
from benchmarks.referee.inputs.levels import write_sysroot
from benchmarks.referee.inputs.samples import choose
from benchmarks.referee.recording import recorder, toolchain
from benchmarks.referee.recording.recipes import Recipe
from tests.support import binutil, build, faults, output, require_row, script
from tests.support.executed import Unwound, assert_exact, tally, under, unwind
from tests.support.running import SOURCES, line_of

_SOURCE = SOURCES / "pitfalls.c"
_NO_TABLES = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
_IN_ORDER = "-O2 -fno-toplevel-reorder -falign-functions=1"
_SIGNED = "-mbranch-protection=standard"
_ROWS = "x86_64", "thumb", "aarch64", "ppc32", "ppc64"
_VDSO = """
    #include "common.h"
    static APART long slow_path(long *now) { return *now = sink; }
    long __kernel_gettimeofday(long *now) { return *now ? ++*now : slow_path(now) + 1; }
"""
_READS_CLOCK = """
    #include "common.h"
    long __kernel_gettimeofday(long *);
    APART long read_clock(long now) { return __kernel_gettimeofday(&now) + 1; }
    int main(void) { return !(read_clock(0) + read_clock(1)); }
"""


class Run:
    """One row's recording. All its functions but `without_table` are only in .debug_frame."""

    def __init__(self, row: str, folder: Path) -> None:
        require_row(row)
        self.row, self._folder = row, folder
        signed = _SIGNED if row == "aarch64" else ""
        chained = "-fno-omit-frame-pointer" + " -marm" * (row == "thumb")
        self.case = referee.record_program(
            _SOURCE,
            row,
            folder,
            f"{_IN_ORDER} {_NO_TABLES} {signed}",
            link=f"-Wl,-z,now without_table.c -O2 {_NO_TABLES} {chained} {signed}",
            cpu="max" if signed else "",
        )
        self.inputs, self.unwound = cache(self._inputs), cache(self.unwind)

    def _inputs(self, level: str) -> referee.Inputs:
        (folder := self._folder / level).mkdir()
        return referee.write_inputs([self.case], folder, level)

    def unwind(self, level: str = "full", methods: str = "") -> list[Unwound]:
        path, sysroot, samples = self.inputs(level)
        stacks = script(path, "--sysroot", sysroot, *["--methods", methods] * bool(methods))
        return [Unwound(*pair) for pair in zip(samples, stacks, strict=True)]

    def listing(self, tool: str, *options: str) -> str:
        file = self.inputs("full").sysroot / self.case.program[1:]
        return output(binutil(self.row, tool), *options, file)


@pytest.fixture(scope="module")
def runs(tmp_path_factory: pytest.TempPathFactory):
    return cache(lambda row: Run(row, tmp_path_factory.mktemp(row)))


def _in(function: str, unwound: Sequence[Unwound]) -> list[Unwound]:
    found = [each for each in unwound if each.true_functions[0] == function]
    assert found
    return found


@pytest.mark.pitfall("only .debug_frame")
@pytest.mark.parametrize("row", _ROWS)
def test_every_stack_of_a_position_independent_program_is_whole(row: str, runs) -> None:
    unwound = runs(row).unwound()
    assert_exact(unwound)
    assert {stack["end"] for _, stack in unwound} == {"outermost"}
    leaves = _in("leaf", under("link_register", unwound))
    assert {method for _, stack in leaves for method in stack.column("method")[2:4]} == {"cfi"}


@pytest.mark.pitfall("return address past the call")
@pytest.mark.pitfall("Thumb bit")
@pytest.mark.parametrize("row", _ROWS)
def test_a_return_address_in_the_next_function_or_in_another_inlined_one(row: str, runs) -> None:
    expected = [
        ("doomed", "call", line_of(_SOURCE, "the endless call")),
        ("inlined_last", "inline", line_of(_SOURCE, "the inlined call")),
        ("ends_in_a_call", "call", line_of(_SOURCE, "the last call")),
    ]
    for _, stack in _in("endless", runs(row).unwound()):
        assert [(f["function"], f["kind"], f["line"]) for f in stack["frames"][1:4]] == expected
        assert stack.functions[4] == "main"
    if row != "ppc64":  # whose traceback table lies between
        following = _in("traps_at_once", runs(row).unwound())[0].sample.truth.frames[0]
        assert stack.addresses[3] == following


@pytest.mark.pitfall("remembered rows")
@pytest.mark.parametrize("row", ["x86_64", "aarch64", "ppc32"])
def test_between_two_epilogues(row: str, runs) -> None:
    run = runs(row)
    unwound = _in("two_epilogues", run.unwound())
    start = unwound[0].stack["frames"][0]["function_address"].removeprefix("0x")
    fde = re.search(rf"pc=0*{start}\.\..*?\n\n", run.listing("readelf", "-wf"), re.S)[0]
    assert "DW_CFA_restore_state" in fde
    assert_exact(unwound)
    assert {stack.column("method")[1] for _, stack in unwound} == {"cfi"}


@pytest.mark.pitfall("frame base by expression")
def test_an_aligned_local_beside_alloca(runs) -> None:
    run = runs("x86_64")
    assert re.search(r"def_cfa_expression .*DW_OP_deref", run.listing("readelf", "-wf"))
    unwound = under("aligned_and_growing", run.unwound())
    assert_exact(unwound)
    assert {stack.column("method")[2] for _, stack in _in("under_aligned", unwound)} == {"cfi"}


@pytest.mark.pitfall("signal on a first instruction")
@pytest.mark.pitfall("PowerPC signal frames")
@pytest.mark.parametrize("row", _ROWS)
def test_a_signal_at_a_function_s_first_instruction(row: str, runs, tmp_path: Path) -> None:
    """From cores, since QEMU keeps most rows' trampolines in a page that no file holds."""
    case = runs(row).case
    trapped = _in("traps_at_once", runs(row).unwound())[0].sample.truth.frames[0]
    samples = [
        sample
        for sample in choose([case], "core")
        if trapped in sample.truth.frames[1:3] and sample.truth.frames[-4:-3] == [trapped]
    ]
    binaries = write_sysroot([case], "full", tmp_path)
    cores = [core for _, core in write_cores(samples, binaries, tmp_path / "cores")]
    stacks = faults.stack(*cores, "--sysroot", tmp_path, "--no-inline")
    assert_exact([Unwound(*pair) for pair in zip(samples, stacks, strict=True)])
    seen = set()
    for stack in stacks:
        at = stack.column("kind").index("signal")
        assert (stack.functions[at + 1], stack["end"]) == ("traps_at_once", "outermost")
        seen.add((stack.functions[at + 3], "handler" if at else "trampoline"))
    assert seen == set(product(("plain_signal", "signal_with_info"), ("handler", "trampoline")))


@pytest.mark.pitfall("signal on a first instruction")
@pytest.mark.pitfall("signed return addresses")
@pytest.mark.parametrize("row", ["x86_64", "aarch64"])
@pytest.mark.usefixtures("empty_cache")
def test_a_warm_cache_changes_nothing(row: str, runs, home: Path) -> None:
    cold, warm = runs(row).unwind(), runs(row).unwind()
    assert list(home.glob(".cache/unspool/tables-*/*"))
    assert [each.stack for each in cold] == [each.stack for each in warm]
    assert_exact(warm)


@pytest.mark.pitfall("stale link register")
@pytest.mark.parametrize("level", ["full", "bare"])
@pytest.mark.parametrize("row", ["thumb", "aarch64", "ppc32"])
def test_in_a_leaf_and_after_a_call_has_returned(row: str, level: str, runs) -> None:
    run = runs(row)
    unwound = under("link_register", run.unwound(level))
    assert_exact(unwound)
    returned_to = {each.sample.truth.frames[1] for each in _in("leaf", unwound)}
    assert returned_to <= {each.sample.truth.frames[0] for each in _in("between_calls", unwound)}


@pytest.mark.pitfall("ARM epilogues")
@pytest.mark.parametrize("level", ["full", "bare"])
def test_thumb_to_its_last_instruction(level: str, runs) -> None:
    code = runs("thumb").listing("objdump", "--disassemble=variadic")
    last = re.search(r"add\tsp, #16\n +(\w+):.*bx\tlr", code)[1]
    unwound = _in("variadic", runs("thumb").unwound(level))
    assert unwound[-1].stack["frames"][0]["module_address"] == f"0x{last}"
    assert_exact(unwound)


@pytest.mark.pitfall("ARM frame pointers")
def test_arm_and_thumb_with_data_in_r11(runs) -> None:
    assert_exact(under("data_in_r11", runs("thumb").unwound("bare")))
    counted = tally(under("in_arm", runs("thumb").unwound("bare", "frame-pointer")))
    assert counted.share("wrong") == 0, referee.as_text(counted, 3)


@pytest.mark.pitfall("signed return addresses")
@pytest.mark.parametrize("method", ["cfi", "code", "frame-pointer", "scan"])
def test_each_method_takes_the_signature_off(method: str, runs) -> None:
    run = runs("aarch64")
    assert any(snapshot.registers["x30"] >> 48 for snapshot in run.case.snapshots())
    unwound = _in("leaf", under("link_register", run.unwound("full", method)))
    assert_exact(unwound)
    assert {stack.column("method")[2] for _, stack in unwound} == {method}


@pytest.mark.pitfall("vDSO without tables")
def test_a_vdso_like_aarch64_s(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """qemu-user has none, so the program links one that is built as the kernel's is."""
    require_row("aarch64")
    flags = f"-O2 -shared -nostdlib -s {_NO_TABLES} -mbranch-protection=pac-ret+leaf"
    vdso = build("aarch64", tmp_path, _VDSO, f"{flags} -Wl,-soname,vdso", name="vdso.c")

    def with_vdso(recipe: Recipe, row: str, sysroot: Path) -> str:
        program = toolchain.build(recipe, row, sysroot)
        shutil.copy(vdso.file, sysroot / "lib")
        return program

    monkeypatch.setattr(recorder, "build", with_vdso)
    (source := tmp_path / "clock.c").write_text(_READS_CLOCK)
    link = f"-Wl,-z,now {vdso.file}"
    case = referee.record_program(source, "aarch64", tmp_path, link=link, cpu="max")
    modules, mappings = (
        [each._replace(path="[vdso]") if each.path == "/lib/vdso" else each for each in listed]
        for listed in (case.modules, case.mappings)
    )
    case = replace(case, modules=modules, mappings=mappings)
    unwound = unwind([case], "full", "--vdso", str(vdso.file))
    assert_exact(unwound)
    inside = [stack for _, stack in unwound if stack.column("module")[0] == "[vdso]"]
    assert {tuple(stack.functions[: stack.functions.index("main")]) for stack in inside} == {
        ("__kernel_gettimeofday", "read_clock"),
        (None, "__kernel_gettimeofday", "read_clock"),
    }


@pytest.mark.pitfall("mixed methods")
@pytest.mark.parametrize("row", ["x86_64", "aarch64", "ppc32"])
def test_tables_resume_above_a_function_with_only_a_frame_pointer(row: str, runs) -> None:
    unwound = _in(
        "between_calls", under("mixed_methods", runs(row).unwound("full", "cfi,frame-pointer"))
    )
    assert_exact(unwound)
    for _, stack in unwound:
        assert stack.column("method")[1:4] == ["cfi", "frame-pointer", "cfi"]


@pytest.mark.pitfall("mixed methods")
@pytest.mark.parametrize("row", ["thumb", "aarch64", "ppc32"])
def test_symbols_and_tables_shorten_no_stack(row: str, runs) -> None:
    def real(each: Unwound) -> list[str]:
        return [f["address"] for f in each.stack["frames"] if f["kind"] in ("call", "signal")]

    assert list(map(real, runs(row).unwound())) == list(map(real, runs(row).unwound("bare")))
