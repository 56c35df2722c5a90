"""The variants of MIPS that unspool cannot unwind are refused by name."""

import shutil
import struct
from pathlib import Path

import pytest

from benchmarks.referee.inputs.levels import write_sysroot
from tests.support import PerfData, Program, assemble, build, faults, refusal, unspool
from tests.support.executed import stepped
from tests.support.faults import parsed
from tests.support.logs import kernel_report
from tests.support.minidump import minidump
from tests.support.programs import library
from tests.support.stubs import HOST, qemu_stub

_FLAGS = {"microMIPS": "-mmicromips", "MIPS R6": "-mips32r6", "MIPS n32": "-mabi=n32 -mips64r2"}
_QEMU = {
    "microMIPS": ["qemu-mipsel", "-cpu", "M14Kc"],
    "MIPS R6": ["qemu-mipsel", "-cpu", "mips32r6-generic"],
    "MIPS n32": ["qemu-mipsn32el"],
}
_EM_NANOMIPS, _EF_MICROMIPS = 249, 0x0200_0000
_MACHINE_AT, _FLAGS_AT = 18, 36  # in a 32-bit ELF header


def _patch(file: Path, layout: str, at: int, value: int) -> None:
    data = bytearray(file.read_bytes())
    struct.pack_into(layout, data, at, value)
    file.write_bytes(data)


def _crasher(variant: str, folder: Path) -> Program:
    """Debian has no compiler for nanoMIPS, so only its header says that."""
    flags = f"{_FLAGS.get(variant, '')} -O2 -static -nostdlib -fno-pic -mno-abicalls -Wl,-e,crash"
    program = build("mipsel", folder, "void crash(void) { *(volatile int *)8 = 1; }", flags)
    if variant == "nanoMIPS":
        _patch(program.file, "<H", _MACHINE_AT, _EM_NANOMIPS)
    return program


def _is_refused(variant: str, *arguments: object) -> bool:
    return f"is for {variant}, which unspool does not support; build it" in refusal(*arguments)


@pytest.mark.parametrize("variant", [*_FLAGS, "nanoMIPS"])
def test_a_program_and_its_recording(variant: str, tmp_path: Path) -> None:
    program, data = _crasher(variant, tmp_path), tmp_path / "perf.data"
    recording = PerfData.of(program)
    recording.sample(program["crash"], bytes(64))
    data.write_bytes(recording.as_file())
    recorded = data, "--sysroot", program.sysroot
    for arguments in (
        ("check", program.file),
        ("tables", program.file, "-o", tmp_path / "out"),
        ("trace", program.file),
        ("symbolize", "--exe", program.file),
        ("report", *recorded),
        ("annotate", *recorded, "crash"),
        ("diff", data, *recorded),
        ("archive", *recorded, "-o", tmp_path / "out.tar"),
    ):
        assert _is_refused(variant, *arguments), arguments
    assert f"its program is for {variant}" in unspool("script", *recorded, status=1).err


@pytest.mark.parametrize("variant", _FLAGS)
def test_a_core_and_a_log(variant: str, tmp_path: Path) -> None:
    program = _crasher(variant, tmp_path)
    command = [*_QEMU[variant], f".{program.path}"]
    core = faults.core_of(command, program.sysroot, tmp_path / "dump").core
    assert _is_refused(variant, "stack", core, "--sysroot", program.sysroot)
    log = kernel_report(program, program["crash"]).encode()
    out, err = unspool("symbolize", "--sysroot", program.sysroot, stdin=log)
    assert (out, err.count("\n")) == (log.decode(), 1) and f"is for {variant}" in err


def test_a_stub_needs_no_file_to_tell(tmp_path: Path) -> None:
    with qemu_stub(_crasher("MIPS R6", tmp_path)) as port:
        assert _is_refused("MIPS R6", "stack", "--gdb", f"{HOST}:{port}")


def test_a_minidump(tmp_path: Path) -> None:
    case, root, dump = stepped("tour.c", "mipsel", lazy=True), tmp_path / "root", tmp_path / "dump"
    write_sysroot([case], "full", root)
    dump.write_bytes(minidump(case, next(iter(case.snapshots())), root))
    _patch(root / case.program[1:], "<I", _FLAGS_AT, _EF_MICROMIPS)
    assert _is_refused("microMIPS", "stack", dump, "--sysroot", root)


def test_a_recording_with_another_program_is_still_reported(tmp_path: Path) -> None:
    refused = _crasher("microMIPS", tmp_path)
    other = assemble("mipsel", tmp_path, "func spin; b spin; endfunc spin", name="other.S")
    recording = PerfData.of(refused)
    recording.sample(refused["crash"], bytes(64))
    recording.run(other, pid=7)
    recording.sample(other["spin"], bytes(64), pid=7)
    out, err = unspool("report", "-", "--sysroot", other.sysroot, stdin=recording.as_file())
    assert "spin" in out and f"{refused.file} is for microMIPS" in out + err


def test_a_library_costs_only_its_own_frames(tmp_path: Path) -> None:
    """QEMU has no processor with both microMIPS and floating point, so that part does not run."""
    source = """volatile int calls; void unused(void) { calls++; }
        __attribute__((nomicromips)) void through(void (*back)(void)) { back(); calls++; }"""
    micro = build("mipsel", tmp_path, source, "-O2 -mmicromips -shared -fPIC", name="libm1.c")
    source = """void through(void (*)(void)); volatile int sink;
        void store(void) { *(volatile int *)8 = 1; }
        __attribute__((noipa)) void outer(void) { through(store); sink++; }
        int main(void) { outer(); return sink; }"""
    program = build("mipsel", tmp_path, source, "-O2 -Lsysroot/bin -l:libm1")
    (folder := program.sysroot / "lib").mkdir()
    for file in micro.file, library("mipsel", "libc.so.6"), library("mipsel", "ld.so.1"):
        shutil.copy(file, folder)
    core = faults.qemu_core(program, "", tmp_path / "dump").core
    out, err = unspool("stack", "--json", core, "--sysroot", program.sysroot)
    (thread,) = parsed(out)
    assert thread.functions[:4] == ["store", None, "outer", "main"]
    assert thread["frames"][1]["module"] == "/lib/libm1" and thread["end"] in (
        "outermost",
        "guessed",
    )
    assert err.count("\n") == 1 and f"{folder}/libm1 is for microMIPS" in err
