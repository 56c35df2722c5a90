"""`unspool tables`, judged by the tools that its files are for."""

import random
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from benchmarks import referee
from benchmarks.referee.inputs.files import write_cores
from benchmarks.referee.inputs.levels import write_sysroot
from benchmarks.referee.inputs.samples import choose
from benchmarks.referee.recording.toolchain import TARGETS
from benchmarks.referee.scoring.peers import peer
from tests.support import (
    LIBC_ROWS,
    ROWS,
    assemble,
    binutil,
    build,
    library,
    output,
    refusal,
    require,
    require_row,
    script,
    unspool,
)
from tests.support.executed import Unwound, assert_exact, stepped
from tests.support.faults import gdb
from tests.support.placing import sstrip

_NO_TABLES = "-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables"
_MIPS_ROWS = "mips", "mipsel", "mips16", "mips64el"
_HELLO = """
#include <stdio.h>
static __attribute__((noinline)) int twice(int n) { return printf("%d\\n", 2 * n); }
int main(int count, char **words) { return twice(count + 20) < 0; }
"""


def _gdb_is_exact(case, sysroot: Path, binaries, folder: Path, samples) -> None:
    require("gdb-multiarch")
    cores = list(write_cores(samples, binaries, folder / "cores"))
    tally = referee.Tally(case.arch.name, "")
    for sample, answer in zip(samples, peer("gdb").core(sysroot, cores), strict=True):
        tally.add(sample, answer)
    assert samples and not tally.failures, referee.as_text(tally, 3)


def _rows(path: Path) -> dict[int, list[dict]]:
    """Those of each FDE in .debug_frame, by its start."""
    with path.open("rb") as file:
        entries = ELFFile(file).get_dwarf_info().CFI_entries()
    fdes = (each for each in entries if isinstance(each, FDE))
    return {
        fde["initial_location"]: [
            row | {"end": fde["initial_location"] + fde["address_range"]}
            for row in fde.get_decoded().table
        ]
        for fde in fdes
    }


def _row_at(path: Path, address: int) -> dict | None:
    rows = [row for each in _rows(path).values() for row in each]
    found = [row for row in rows if row["pc"] <= address < row["end"]]
    return max(found, key=lambda row: row["pc"], default=None)


def _symbols(path: Path) -> list:
    with path.open("rb") as file:
        return list(ELFFile(file).get_section_by_name(".symtab").iter_symbols())


def _assert_no_complaint(path: Path) -> None:
    require("llvm-dwarfdump")
    for command in (
        ["readelf", "--all", "--wide", "--debug-dump=frames-interp,info,no-follow-links", path],
        ["llvm-dwarfdump", "--verify", path],
        ["llvm-dwarfdump", "--debug-frame", path],
    ):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert (done.returncode, done.stderr) == (0, ""), command


@pytest.mark.parametrize("has_sections", [True, False])
@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(3)
def test_gdb_has_the_stack_that_ran(row: str, has_sections: bool, tmp_path: Path) -> None:
    case = stepped("chain.c", row)
    binaries = write_sysroot([case], "bare", tmp_path / "bare")
    for path in () if has_sections else binaries:
        sstrip(tmp_path / "bare" / path[1:])
    unspool("tables", tmp_path / "bare", "-o", tmp_path / "copy")
    _gdb_is_exact(case, tmp_path / "copy", binaries, tmp_path, choose([case], "core", 40))


@pytest.mark.parametrize(
    ("row", "flags", "clang"),
    [("ppc64le", "-Os", False), *((row, "-O2 -g", True) for row in ("aarch64", "thumb", "ppc32"))],
)
@pytest.mark.rows_take_turns(1)
def test_gdb_in_epilogues_and_helpers(row: str, flags: str, clang: bool, tmp_path: Path) -> None:
    """clang's tables hold only at calls, and -Os has routines that build their caller's frame."""
    case = stepped("frames.c", row, flags, clang=clang)
    binaries = write_sysroot([case], "full", tmp_path / "full")
    unspool("tables", tmp_path / "full", "-o", tmp_path / "copy")
    names = case.symbols(program := case.modules[0])
    own = [s for s in choose([case], "core", 150) if names.at(s.truth.frames[0] - program.bias)]
    _gdb_is_exact(case, tmp_path / "copy", binaries, tmp_path, own)


@pytest.mark.parametrize("row", ["x86_64", "i386", "aarch64", "ppc32", "riscv64", *_MIPS_ROWS])
@pytest.mark.rows_take_turns(2)
def test_gdb_crosses_signal_frames(row: str, tmp_path: Path) -> None:
    """On the other rows it does not know the frame that qemu makes, with any tables."""
    case = stepped("tour.c", row)
    binaries = write_sysroot([case], "bare", tmp_path / "bare")
    unspool("tables", tmp_path / "bare", "-o", tmp_path / "copy")
    samples = [each for each in choose([case], "core") if each.truth.trampolines]
    _gdb_is_exact(case, tmp_path / "copy", binaries, tmp_path, samples[:: len(samples) // 12 + 1])


@pytest.mark.test_all
def test_gdb_passes_a_padded_call_that_ends_a_mips16_function(tmp_path: Path) -> None:
    case = stepped("last_calls.c", "mips16", "-O2 -fno-toplevel-reorder")
    binaries = write_sysroot([case], "bare", tmp_path / "bare")
    unspool("tables", tmp_path / "bare", "-o", tmp_path / "copy")
    names, bias = case.symbols(case.modules[0]), case.modules[0].bias

    def ends_its_function(address: int) -> bool:
        return bool(names.at(address - bias - 1)) and not names.at(address - bias)

    samples = [s for s in choose([case], "core") if any(map(ends_its_function, s.truth.frames[1:]))]
    _gdb_is_exact(case, tmp_path / "copy", binaries, tmp_path, samples[:: len(samples) // 8 + 1])


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(2)
def test_gdb_finds_debug_files_by_build_id(row: str, tmp_path: Path) -> None:
    require("gdb-multiarch")
    case, sysroot = stepped("chain.c", row), tmp_path / "bare"
    binaries = write_sysroot([case], "bare", sysroot)
    unspool("tables", sysroot, "--format", "debug", "-o", tmp_path / "debug")
    deepest = max(choose([case], "core"), key=lambda sample: len(sample.truth.frames))
    ((_, core),) = write_cores([deepest], binaries, tmp_path)
    settings = (
        "-iex",
        f"set sysroot {sysroot}",
        "-iex",
        f"set debug-file-directory {tmp_path}/debug",
    )
    commands = ["echo \\n--\\n", "bt", "info functions ^sub_"]
    printed = gdb(*settings, f"{sysroot}{case.program}", core, commands=commands)
    frames = re.findall(r"^#\d+ +(0x\w+) in (\S+)", printed.split("\n--\n")[1], re.M)
    assert [int(at, 16) & case.arch.code_mask for at, _ in frames] == list(deepest.truth.frames)
    assert frames[-1][1] == "main"
    if case.arch.family == "mips":  # its programs export these, but not the C runtime's functions
        assert frames[-2][1] == "outer" and re.search(r"^0x\w+ +sub_", printed, re.M)
    else:
        assert frames[-2][1].startswith("sub_")
    loading = ["gdb-multiarch", "-nx", "-batch", *settings, f"{sysroot}{case.program}"]
    assert subprocess.run(loading, capture_output=True, text=True).stderr == ""
    for path in (tmp_path / "debug/.build-id").glob("*/*.debug"):
        _assert_no_complaint(path)


@pytest.mark.parametrize("has_sections", [True, False])
@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(2)
def test_unspool_reads_its_own_copies(row: str, has_sections: bool, tmp_path: Path) -> None:
    perf_data, sysroot, samples = referee.write_inputs([stepped("chain.c", row)], tmp_path, "bare")
    for path in () if has_sections else filter(Path.is_file, list(sysroot.rglob("*"))):
        sstrip(path)
    unspool("tables", sysroot, "-o", tmp_path / "copy")
    stacks = script(perf_data, "--sysroot", tmp_path / "copy", "--methods", "cfi")
    assert_exact([Unwound(*pair) for pair in zip(samples, stacks, strict=True)])


@pytest.mark.parametrize("kind", ["-s", "-s -static", "-g -gz", "sstrip", "-Wl,--emit-relocs"])
@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(2)
def test_a_copy_runs_and_is_well_formed(row: str, kind: str, tmp_path: Path) -> None:
    require_row(row)
    program = build(row, tmp_path, _HELLO, f"{_NO_TABLES} {kind.removeprefix('sstrip')}")
    if kind == "sstrip":
        sstrip(program.file)
    before, copy = program.file.read_bytes(), tmp_path / "copy"
    unspool("tables", program.file, "-o", copy)
    root = library(row, "libc.so.6").resolve().parents[1]
    assert output(TARGETS[row].qemu, "-L", root, copy) == "42\n"
    assert (
        program.file.read_bytes() == before and copy.read_bytes()[64 : len(before)] == before[64:]
    )
    assert program.build_id.hex() in output("readelf", "--notes", copy)
    names = {symbol.name for symbol in _symbols(copy)}
    has_own_symbols = not kind.startswith(("-s", "sstrip"))
    assert {"main", "__start" if has_own_symbols and "mips" in row else "_start"} <= names
    _assert_no_complaint(copy)
    unspool("tables", program.file, "--format", "debug", "-o", tmp_path / "debug")
    _assert_no_complaint(tmp_path / "debug")


def test_the_compiler_s_symbols_and_debug_information_stay(tmp_path: Path) -> None:
    require("llvm-symbolizer")
    program = build("thumb", tmp_path, _HELLO, "-O2 -g")
    asked = hex(program.symbols["main"] + 4), "--inlines"
    lines = output("llvm-symbolizer", f"--obj={program.file}", *asked)
    stripped, separate = tmp_path / "stripped", tmp_path / "stripped.debug"
    output(binutil("thumb", "objcopy"), "--only-keep-debug", program.file, separate)
    output(binutil("thumb", "strip"), "-o", stripped, program.file)
    for source, form in (program.file, "elf"), (program.file, "debug"), (stripped, "debug"):
        unspool("tables", source, "--format", form, "-o", written := tmp_path / "written")
        assert output("llvm-symbolizer", f"--obj={written}", *asked) == lines
        theirs, ours = ({(s.name, s["st_value"]) for s in _symbols(f)} for f in (separate, written))
        assert theirs <= ours


@pytest.mark.parametrize("row", ROWS)
def test_each_function_has_a_symbol(row: str, tmp_path: Path) -> None:
    source = """
        #define APART __attribute__((noinline, used))
        APART int leaf(int n) { return n * 3 + 1; }
        APART int by_pointer(int n) { return leaf(n) + n; }
        int (*volatile hook)(int) = by_pointer;
        APART int outer(int n) { return hook(n) + leaf(n); }
        void _start(void) { for (int n = 0;; n++) outer(n); }
    """
    protected = "-fcf-protection" if row in ("x86_64", "i386") else ""
    flags = f"{_NO_TABLES} {protected} -static -nostdlib -fno-pic -Wl,-e,_start"
    program = build(row, tmp_path, source, flags)
    output(binutil(row, "strip"), program.file)
    unspool("tables", program.file, "-o", tmp_path / "copy")
    ours = {s.name: s["st_value"] for s in _symbols(tmp_path / "copy") if s["st_size"]}
    marked = output("readelf", "--symbols", "--wide", tmp_path / "copy").count("[MIPS16]")
    assert marked == len(ours) * (row == "mips16")
    starts = {name: program.symbols[name] for name in ("leaf", "by_pointer", "outer", "_start")}
    assert ours == {
        name if name == "_start" else f"sub_{start:x}": start | (row == "thumb")
        for name, start in starts.items()
    }


def test_mapping_symbols_tell_arm_from_thumb_and_data(tmp_path: Path) -> None:
    source = """
        .arm; func first; push {r4, lr}; ldr r0, =0x12345678; blx second; pop {r4, pc}
        .ltorg; endfunc first
        .thumb; func second; push {r4, lr}; ldr r0, =0x87654321; blx first; pop {r4, pc}
        .ltorg; endfunc second
    """
    program = assemble("thumb", tmp_path, source)

    def disassembly(path: Path) -> list[str]:
        listing = output(binutil("thumb", "objdump"), "-d", path)
        return re.findall(r"^ +\w+:\t[^\t]*\t\S+", listing, re.M)

    expected = disassembly(program.file)
    output(binutil("thumb", "strip"), program.file)
    unspool("tables", program.file, "-o", tmp_path / "copy")
    assert disassembly(tmp_path / "copy") == expected != disassembly(program.file)


_TABLES = """
    func right; .cfi_startproc
        stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset 29, -32; .cfi_offset 30, -24
        str d8, [sp, 16]; .cfi_offset 72, -16
    in_right: bl calls_only
        ldr d8, [sp, 16]
        ldp x29, x30, [sp], 32; .cfi_restore 72; .cfi_restore 29; .cfi_restore 30
        .cfi_def_cfa_offset 0
        ret
    .cfi_endproc; endfunc right
    func calls_only; .cfi_startproc
        stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset 29, -16; .cfi_offset 30, -8
        bl forgetful
        ldp x29, x30, [sp], 16
    its_return: ret
    .cfi_endproc; endfunc calls_only
    func forgetful; .cfi_startproc
        stp x19, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset 30, -8
        mov x19, x0
    its_call: bl undescribed
        ldp x19, x30, [sp], 16; .cfi_restore 30; .cfi_def_cfa_offset 0
        ret
    .cfi_endproc; endfunc forgetful
    func undescribed
        str d8, [sp, -16]!; fmov d8, 1.0
    in_undescribed: ldr d8, [sp], 16
        ret
    endfunc undescribed
    func lost; mov x30, 0
    in_lost: b in_lost
    endfunc lost
"""


@pytest.mark.parametrize("section", [".eh_frame", ".debug_frame"])
def test_right_tables_stay_and_others_are_replaced(section: str, tmp_path: Path) -> None:
    program = assemble("aarch64", tmp_path, f".cfi_sections {section}\n{_TABLES}")
    said = unspool("tables", program.file, "-o", copy := tmp_path / "copy").err
    kept, mended, found, made, hole = (
        _row_at(copy, program[name])
        for name in ("in_right", "its_return", "its_call", "in_undescribed", "in_lost")
    )
    assert (kept[72].type, kept[72].arg) == ("OFFSET", -16)
    assert (mended["cfa"].offset, mended.get(30)) == (0, None)
    assert (found[19].type, found[19].arg) == ("OFFSET", -16)
    assert (made["cfa"].offset, made[72].type, made[79].type) == (16, "UNDEFINED", "UNDEFINED")
    assert hole is None
    assert len(_rows(copy)) == 5
    # Of 21 instructions, 6 are described rightly, and one cannot be.
    assert "5 functions; the tables cover 95.23% of the code" in said
    assert "right for 28.57%" in said and "holes at 4 bytes" in said


def test_a_signed_return_address_is_said_to_be(tmp_path: Path) -> None:
    flags = f"{_NO_TABLES} -mbranch-protection=standard -nostdlib -shared"
    program = build("aarch64", tmp_path, _HELLO + "int leaf(int n) { return n + 1; }", flags)
    unspool("tables", program.file, "-o", tmp_path / "copy")
    frames = output("readelf", "--debug-dump=frames", tmp_path / "copy").split(" FDE ")
    signed = {
        int(each.split("pc=")[1][:16], 16)
        for each in frames[1:]
        if "DW_CFA_GNU_window_save" in each or "negate_ra" in each
    }
    assert program.symbols["main"] in signed and program.symbols["leaf"] not in signed


def test_no_register_that_a_soft_float_board_lacks_is_named(tmp_path: Path) -> None:
    """gdb would take it for a general one."""
    source = "double half(double n) { return n; } double pass(double n) { return half(n); }"
    for flags, expected in ("-msoft-float", False), ("", True):
        program = build("ppc32", tmp_path, source, f"{_NO_TABLES} {flags} -nostdlib -shared")
        unspool("tables", program.file, "-o", tmp_path / "copy")
        assert (46 in _row_at(tmp_path / "copy", program.symbols["half"])) == expected


def test_a_stripped_go_program_gets_its_names(tmp_path: Path) -> None:
    require("go", "gdb-multiarch")
    (tmp_path / "main.go").write_text("package main\nfunc main() { println(1) }\n")
    output("go", "build", "-ldflags=-s -w", "-o", "program", "main.go", cwd=tmp_path)
    unspool("tables", tmp_path / "program", "-o", copy := tmp_path / "copy")
    printed = gdb(copy, commands=["break runtime.printint", "run", "bt -past-main"])
    functions = re.findall(r"^#\d+ .* in (\w+)\W(\w+)", printed, re.M)  # it may print a[b] for a.b
    assert functions[:3] == [("runtime", "printint"), ("main", "main"), ("runtime", "main")]


@pytest.fixture
def tree(tmp_path: Path) -> Path:
    program = build("arm", tmp_path, _HELLO, "-O2 -s")
    root = program.sysroot
    (root / "usr/lib").mkdir(parents=True)
    shutil.copy(library("arm", "libdl.so.2"), root / "usr/lib/libdl-2.36.so")
    (root / "usr/lib/libdl.so.2").symlink_to("/usr/lib/libdl-2.36.so")
    (root / "lib").symlink_to("usr/lib")
    (root / "dangling").symlink_to("/nowhere")
    (root / "notes.txt").write_text("no binary")
    return root


def test_a_sysroot_keeps_its_shape(tree: Path, tmp_path: Path) -> None:
    said = unspool("tables", tree, "-o", copy := tmp_path / "copy").err
    assert "2 files" in said and "Left out 1 file " in said
    assert {path.name for path in copy.iterdir()} == {"bin", "lib", "usr"}
    assert (copy / "lib/libdl.so.2").resolve() == copy / "usr/lib/libdl-2.36.so"
    unspool("tables", tree / "bin/program", "-o", tmp_path / "alone")
    assert (copy / "bin/program").read_bytes() == (tmp_path / "alone").read_bytes()


def test_a_damaged_file_costs_only_itself(tree: Path, tmp_path: Path) -> None:
    (tree / "bin/cut").write_bytes((tree / "bin/program").read_bytes()[:-100])
    said = unspool("tables", tree, "-o", copy := tmp_path / "copy", status=1).err
    assert said.count("bin/cut") == 1 and "damaged" in said
    assert [path.name for path in (copy / "bin").iterdir()] == ["program"]


def test_a_store_inside_the_input_is_not_read_again(tree: Path) -> None:
    for _ in range(2):
        said = unspool("tables", tree, "--format", "debug", "-o", tree / "usr/lib/debug").err
        assert "2 files" in said and "Left out 1 file " in said


def test_a_link_to_a_folder_of_links_is_kept(tree: Path, tmp_path: Path) -> None:
    (tree / "usr/lib64").mkdir()
    (tree / "usr/lib64/ld.so").symlink_to("/lib/libdl.so.2")
    (tree / "lib64").symlink_to("usr/lib64")
    unspool("tables", tree, "-o", copy := tmp_path / "copy")
    assert (copy / "lib64/ld.so").resolve() == copy / "usr/lib/libdl-2.36.so"


def test_links_in_the_output_are_not_written_through(tree: Path, tmp_path: Path) -> None:
    unspool("tables", tree, "-o", copy := tmp_path / "copy")
    before = (copy / "usr/lib/libdl-2.36.so").read_bytes()
    (tree / "usr/lib/libdl.so.2").unlink()
    shutil.copy(tree / "bin/program", tree / "usr/lib/libdl.so.2")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.rmtree(copy / "bin")
    (copy / "bin").symlink_to(elsewhere)
    unspool("tables", tree, "-o", copy)
    assert (copy / "usr/lib/libdl-2.36.so").read_bytes() == before
    assert (copy / "usr/lib/libdl.so.2").read_bytes() == (copy / "bin/program").read_bytes()
    assert not list(elsewhere.iterdir())


def test_a_sysroot_s_debug_files_come_along(tmp_path: Path) -> None:
    program = build("arm", tmp_path, _HELLO)
    separate = program.sysroot / "bin/program.debug"
    output(binutil("arm", "objcopy"), "--only-keep-debug", program.file, separate)
    output(binutil("arm", "objcopy"), "-S", f"--add-gnu-debuglink={separate}", program.file)
    unspool("tables", program.sysroot, "-o", tmp_path / "copy")
    assert "Line 4 of" in gdb(tmp_path / "copy/bin/program", commands=["info line main"])
    assert "input" in refusal("tables", program.file, "--format", "debug", "-o", separate)


@pytest.mark.parametrize("link", ["", "-static"])
@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(2)
def test_with_no_sections_data_is_not_taken_for_code(row: str, link: str, tmp_path: Path) -> None:
    noise = ",".join(map(str, random.Random(0).randbytes(20_000)))
    source = f"{_HELLO} const unsigned char noise[] = {{{noise}}};"
    program = build(row, tmp_path, source, f"{_NO_TABLES} {link} -Wl,-z,noseparate-code")
    code = [each for each in program.elf.iter_sections() if each["sh_flags"] & 4]
    start, end = code[0]["sh_addr"], max(each["sh_addr"] + each["sh_size"] for each in code)
    sstrip(program.file)
    unspool("tables", program.file, "-o", tmp_path / "copy")
    with (tmp_path / "copy").open("rb") as file:
        ours = [each for each in ELFFile(file).iter_sections() if each["sh_flags"] & 4]
        slack = 2048 if link or row == "riscv64" else 32  # those have no DT_FINI
        assert start - slack <= min(each["sh_addr"] for each in ours) <= start
        assert end <= max(each["sh_addr"] + each["sh_size"] for each in ours) <= end + slack


def test_the_input_is_never_replaced(tree: Path) -> None:
    program = tree / "bin/program"
    before = program.read_bytes()
    for source, target in (program, program), (program, program.parent), (tree, tree / "usr"):
        assert "input" in refusal("tables", source, "-o", target)
    assert program.read_bytes() == before


@pytest.mark.parametrize("form", ["elf", "debug", "breakpad"])
def test_a_bad_file_gets_one_line_and_no_output(form: str, tree: Path, tmp_path: Path) -> None:
    whole = (tree / "bin/program").read_bytes()
    far = struct.pack("<I", 0x7FFF_0000)
    bad = {
        "text": b"no binary\n" * 20,
        "empty": b"",
        "header": whole[:70],
        "half": whole[: len(whole) // 2],
        "segments": whole[:28] + far + whole[32:],
        "sections": whole[:32] + far + whole[36:],
        "names": whole[:50] + b"\xf0\x00" + whole[52:],
    }
    for name, data in bad.items():
        (tmp_path / name).write_bytes(data)
        said = refusal("tables", tmp_path / name, "--format", form, "-o", tmp_path / "out")
        assert name in said and not list(tmp_path.glob("*out*"))


def test_a_store_of_debug_files_needs_a_build_id(tmp_path: Path) -> None:
    program = build("arm", tmp_path, _HELLO, "-O2 -Wl,--build-id=none")
    assert "build-id" in refusal("tables", program.file, "--format", "debug", "-o", f"{tmp_path}/")
