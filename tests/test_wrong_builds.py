"""A file with no build-id is compared with what a dump or a process holds of it."""

import shutil
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import LIBC_ROWS, binutil, faults, loading, output, unspool
from tests.support.faults import CHAINS, chain, parsed
from tests.support.loading import capture, has_chain, ready, shown
from tests.support.placing import sstrip
from tests.support.stubs import HOST, qemu_stub
from tests.support.tools import require

_NO_ID = "-Wl,--build-id=none"
_REBUILDS = {
    "more code": "-O0",
    "the same code under another name": f"-DLEAF={'a_much_longer_name' * 2}",
}


@pytest.mark.parametrize("source", ["core", "gcore"])
@pytest.mark.parametrize("change", _REBUILDS)
def test_a_program_that_was_rebuilt(source: str, change: str, tmp_path: Path) -> None:
    program = loading.program(tmp_path, _NO_ID)
    core = capture(source, tmp_path, program, "plain")
    assert has_chain(shown(source, core)[0])
    loading.program(tmp_path, f"{_NO_ID} {_REBUILDS[change]}")
    (thread,), err = shown(source, core)
    assert f"{program} does not match" in err
    assert {f["function"] for f in thread["frames"] if f["module"] == str(program)} == {None}


def test_each_dump_of_a_run_is_compared(tmp_path: Path) -> None:
    program, plugin = loading.program(tmp_path), loading.library(tmp_path, _NO_ID)
    old = capture("core", tmp_path, program, "library", plugin).rename(tmp_path / "old")
    loading.library(tmp_path, f"{_NO_ID} -O0")
    new = capture("core", tmp_path, program, "library", plugin)
    threads, err = shown("core", new, old, new)
    assert [has_chain([thread]) for thread in threads] == [True, False, True]
    assert f"{plugin} does not match" in err


def test_stripping_and_patching_make_no_other_build(tmp_path: Path) -> None:
    program = loading.program(tmp_path, _NO_ID)
    whole = shutil.copy(program, tmp_path / "whole")
    output(binutil("x86_64", "strip"), program)
    core = capture("core", tmp_path, program, "patched")
    shutil.copy(whole, program)
    stacks, err = shown("core", core)
    assert has_chain(stacks) and err == ""


def test_sstrip_makes_no_other_build(tmp_path: Path) -> None:
    (tmp_path / "zeros.c").write_text("int mostly_zeros[100] = {1};")
    program = loading.program(tmp_path, f"{_NO_ID} {tmp_path / 'zeros.c'}")
    whole = shutil.copy(program, tmp_path / "whole")
    sstrip(program, zeros_too=True)
    core = capture("core", tmp_path, program, "plain")
    shutil.copy(whole, program)
    stacks, err = shown("core", core)
    assert has_chain(stacks) and err == ""


def test_stripping_a_go_program_makes_no_other_build(tmp_path: Path) -> None:
    require("go")
    faults.require_native()
    (source := tmp_path / "main.go").write_text("package main\nfunc main() { panic(1) }\n")
    whole, program = tmp_path / "whole", tmp_path / "program"
    output("go", "build", "-o", whole, source)
    output(binutil("x86_64", "strip"), whole, "-o", program)
    crash = faults.core_of(["env", "GOTRACEBACK=crash", str(program)], tmp_path, tmp_path / "dump")
    shutil.copy(whole, program)
    stacks, err = shown("core", crash.core)
    assert "main.main" in stacks[0].functions and err == ""


def test_a_live_process_keeps_its_own_program(tmp_path: Path) -> None:
    faults.require_ptrace()
    program, other = loading.program(tmp_path, _NO_ID), loading.program(tmp_path, "-O0", "other")
    with ready(program, "plain", "wait") as process:
        assert has_chain(faults.stack("--pid", process.pid, "--exe", other, "--no-inline"))


def test_the_list_of_files_may_be_in_any_order(tmp_path: Path) -> None:
    """As with kernel.core_sort_vma, which puts each header after its file's code."""
    core = capture("core", tmp_path, loading.program(tmp_path), "plain")
    data = bytearray(core.read_bytes())
    with core.open("rb") as file:
        notes = next(ELFFile(file).iter_segments("PT_NOTE")).iter_notes()
        note = next(note for note in notes if note["n_type"] == "NT_FILE")
    count, at = note["n_desc"]["num_map_entries"], note["n_offset"] + 36
    rows = [data[at + 24 * n :][:24] for n in range(count)]
    names = [name + b"\0" for name in note["n_desc"]["filename"]]
    backwards = b"".join((*rows[::-1], *names[::-1]))
    data[at : at + len(backwards)] = backwards
    core.write_bytes(data)
    assert has_chain(shown("core", core)[0])
    loading.program(tmp_path, "-O0")
    assert "does not match" in shown("core", core)[1]


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(2)
def test_behind_a_stub_one_constant_tells(row: str, tmp_path: Path) -> None:
    program = faults.emulated(row, tmp_path, link=_NO_ID)
    other = tmp_path / "other"
    other.write_bytes(program.file.read_bytes().replace(b"stack-below\0", b"stack-BELOW\0"))

    def through_stub(root: Path) -> tuple[str, str]:
        with qemu_stub(program) as port:
            at = "--gdb", f"{HOST}:{port}", "--continue", "--sysroot", root
            return unspool("stack", "--json", "--no-inline", *at)

    out, err = through_stub(program.sysroot)
    assert (chain(parsed(out)[0]), err) == (CHAINS[""], "")
    root = shutil.copytree(program.sysroot, tmp_path / "root", symlinks=True)
    shutil.copy(other, root / program.path[1:])
    out, err = through_stub(root)
    assert "has other contents" in err and parsed(out)[0].functions[0] is None
