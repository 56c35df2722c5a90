"""`unspool symbolize` on the reports of sanitizers, and on numbers that are no addresses."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import Program, build, require_row, unspool
from tests.support.chain import chain
from tests.support.running import functions, sysroot

_FAULTY = """
#define KEEP __attribute__((noipa))
KEEP int leaf(int *p, int n) { return *p + n; }
static inline int inlined(int *p, int n) { return leaf(p, n) * 3; }
KEEP int middle(int *p, int n) { return inlined(p, n) + 1; }
int main(int count, char **words) { return middle(POINTER, 0x7fffffff) == 5; }
"""
CHAIN = ["leaf", "inlined", "middle", "main"]


def _report(program: Program, *runner: object) -> str:
    options = "symbolize=0:print_stacktrace=1"
    environment = {"ASAN_OPTIONS": options, "UBSAN_OPTIONS": options}
    command = [*runner, program.file]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stderr


def _named(log: str, *options: object) -> tuple[list[str], str]:
    out, err = unspool("symbolize", *options, stdin=log.encode())
    assert re.sub(r"(?m)^ {4} *[0-9a-f]+ .*\n", "", out) == log
    return functions(re.sub(r"(?m)^ *#\d+ .*\n", "", out)), err


@pytest.mark.parametrize("flags", ["-pie", "-no-pie"])
def test_a_crash_under_the_address_sanitizer(flags: str, tmp_path: Path) -> None:
    flags += " -O2 -g -fsanitize=address -DPOINTER=(int*)8"
    program = build("x86_64", tmp_path, _FAULTY, flags)
    log = _report(program)
    found, err = _named(log)
    assert (found[:4], found[-1], err) == (CHAIN, "leaf", "")  # the last is the summary's
    assert "__libc_start_main" in found
    unstripped = program.file.rename(tmp_path / "program.full")
    assert _named(log[log.index("    #0") :], "--exe", unstripped)[0][:4] == CHAIN


# Debian's libubsan is absent on RISC-V and MIPS, and does not link on ppc32.
@pytest.mark.parametrize("row", ["i386", "arm", "thumb", "aarch64", "ppc64", "ppc64le"])
@pytest.mark.rows_take_turns(2)
def test_undefined_behaviour_on_another_machine(row: str, tmp_path: Path) -> None:
    require_row(row)
    flags = "-O2 -g -fsanitize=undefined -funwind-tables -DPOINTER=&count"
    program = build(row, tmp_path, _FAULTY, flags)
    qemu = shutil.which(TARGETS[row].qemu), "-L", sysroot(row), "-E", "LD_LIBRARY_PATH=/lib"
    log = "".join(re.findall(r" +#\d.*\n", _report(program, *qemu)))
    found, err = _named(log, "--exe", program.file, "--sysroot", sysroot(row))
    assert (found[:4], err) == (CHAIN, ""), log


@pytest.mark.parametrize(
    "form",
    [
        "    #{n} 0x7f{at:010x}  ({path}+{at:#x})",
        "    #{n} 0x7f{at:010x} in ?? ({path}+{at:#x}) (BuildId: {build_id})",
        "    #{n} <null> <null> ({name}+{at:#x})",
        "    #{n} <null> <null> ({name}+{at:#x}) (BuildId: {build_id})",
        "F DEBUG   :   #{n:02} pc {at:08x}  {path} (BuildId: {build_id})",
    ],
)
@pytest.mark.parametrize(
    ("row", "back"), [("x86_64", 1), ("thumb", 2), ("ppc64", 4), ("riscv64", 2), ("mipsel", 8)]
)
def test_each_form_with_several_modules(row: str, back: int, form: str, tmp_path: Path) -> None:
    """`back` is what the sanitizers take from a return address."""
    program = chain(row, tmp_path)
    library = chain(row, tmp_path / "other", flags="-shared")
    (program.sysroot / "usr/lib").mkdir(parents=True)
    shutil.copy(library.file, program.sysroot / "usr/lib/libx.so.1")
    frames = [
        (library, "/usr/lib/libx.so.1", library.symbols["leaf_return"]),
        (library, "/usr/lib/libx.so.1", library.symbols["middle_return"] - back),
        (program, program.path, program.symbols["root_return"] - back),
    ]
    log = "".join(
        form.format(n=n, at=at, path=path, name=Path(path).name, build_id=file.build_id.hex())
        + "\n"
        for n, (file, path, at) in enumerate(frames)
    )
    out, err = unspool("symbolize", "--sysroot", program.sysroot, stdin=log.encode())
    assert re.findall(r"(\w+)\+0x\w+ \((\S+)\)\n", out) == [
        ("leaf", "/usr/lib/libx.so.1"),
        ("middle", "/usr/lib/libx.so.1"),
        ("root", program.path),
    ]
    assert err == ""


def test_a_frame_of_another_build_or_program_is_left_alone(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    at = program.symbols["middle"] + 1
    for line, cause in (
        (f"#0 0x1000 (/bin/program+{at:#x}) (BuildId: 00112233)", "does not match"),
        (f"#1 0x1000 (/bin/program+{at:#x})", "has no call"),
        (f"#0 0x1000 (/bin/other+{at:#x})", "left unnamed"),
        (f"#01 pc {at:08x}  /lib/libother.so (BuildId: 00112233)", "was not found"),
    ):
        out, err = unspool("symbolize", "--exe", program.file, stdin=line.encode())
        assert out == line and cause in err


def test_a_pointer_to_data_among_the_frames_is_no_sign_of_another_build(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    call = program.symbols["middle_return"] - 1
    log = "".join(f"#{n} 0x1 (/bin/program+{at:#x})\n" for n, at in enumerate((call, 0x40) * 3))
    out, err = unspool("symbolize", "--sysroot", program.sysroot, stdin=log.encode())
    assert (out.count(" middle+0x"), err) == (3, "")


def test_a_bare_number_needs_a_reason_to_be_taken_for_an_address(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    start, after_call = program["middle"], program["middle_return"]
    addresses = [
        f"{start + 1:#x}",
        f"fault: pc={start + 1:#x}",
        f"RIP: 0033:{start + 1:#x}",
        f"r15={start + 1:#x}",
        f"mepc: {start + 1:08x}",
        f"Program counter: {start + 1:#x}",
        f"the faulting address is {start + 1:#x}",
        f" #3 {start + 1:#x}",
        f"app [<{start + 1:08x}>]",
        f"backtrace: 0x10 {start + 1:#x}",
        f"allocated by {after_call:#x}",
        f"registered {start:#x}",
    ]
    others = [
        f"bus: crc {start + 1:#x} mismatch",
        f"bus: frameLen={after_call:#x}",
        f"r12={start + 1:#x}",
        f"packet counter is {start + 1:#x}",
        f"sensor reads {start + 1:#x}",
        f"{start + 1:#x} packets dropped",
        f"pc {after_call:#x} in /lib/libother.so.2",
    ]
    log = "".join(f"{line}\n" for line in (*addresses, *others))
    out = unspool("symbolize", "--exe", program.file, stdin=log.encode()).out
    assert re.findall(r"(.*)\n +\w+ middle\+", out) == addresses
