"""programs/deaths.cpp: building it, letting it die, and the cause that its source implies."""

import os
import pwd
import re
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.recipes import Recipe

from . import faults
from .programs import Program
from .tools import binutil, output, require, require_row

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
PRINTED = "what it printed"  # the message is the program's own standard error


class Way(NamedTuple):
    kind: str
    message: str | None  # a pattern for all of it


_OVERFLOW = Way("stack-overflow", r"a (write to|read of) 0x\w+, beyond the end of the stack")
_OVERDRAWN = Way("exception", "bank::Overdrawn: by 12 euros")
_SENT = Way("signal", r"(sent by process \d+)?")

# These need no C library.
BARE_WAYS = {
    "null_read": Way("null-pointer", "a read of 0x[48]"),
    "null_write": Way("null-pointer", "a write to 0x0"),
    "null_float": Way("null-pointer", "a read of 0x(8|c|10)"),
    "null_in_library": Way("null-pointer", "a read of 0x0"),
    "null_method": Way("null-pointer", "a read of 0x(10|14|18)"),
    "wild_write": Way("bad-address", "a write to 0x2badb002.*"),
    "poisoned_read": Way("bad-address", "a read of 0x(6c)+.*"),
    "constant_write": Way("bad-address", r"a write to 0x\w+, in .*/deaths.*"),
    "null_call": Way("bad-call", "a call through a null pointer"),
    "wild_call": Way("bad-call", "a call to 0x2badb000.*"),
    "recursion": _OVERFLOW,
    "large_frames": _OVERFLOW,
    "overwritten_return": Way("smashed-stack", "a return to the overwritten address 0x(6c)+"),
    "trap": Way("illegal-instruction", "a trap, .*"),
    "illegal": Way(
        "illegal-instruction", "(the bytes at the pc are (0f 04|00 00|0e 00|e8 09)|a trap).*"
    ),
}
C_WAYS = BARE_WAYS | {
    "division": Way("arithmetic", "integer division by zero.*"),
    "past_the_end": Way("bad-address", r"a read of 0x\w+018(, 24 bytes past the end of .*)?"),
    "past_the_file": Way("bad-address", r"a read of 0x\w+008.*"),
    "data_call": Way("bad-call", r"a call (to 0x\w+, in .*/deaths.*|through a null pointer)"),
    "thread_recursion": _OVERFLOW,
    "handled_null": Way("null-pointer", "a write to 0x0"),
    "handled_recursion": _OVERFLOW,
    "protector": Way("smashed-stack", PRINTED),
    "assertion": Way("assertion", PRINTED),
    "thread_assertion": Way("assertion", PRINTED),
    "double_free": Way("abort", PRINTED),
    "fortified": Way("abort", PRINTED),
    "gives_up": Way("abort", None),
    "raises": Way("signal", "sent by the program itself"),
    "raises_fpe": Way("signal", "sent by the program itself"),
    "negative_index": Way("bad-address", r"a read of 0x\w+.*"),
    "sleeps": _SENT,
    "spins": _SENT,
}
WAYS = C_WAYS | {
    "throws": Way("exception", r"std::runtime_error: no such account: \x1b\[2J7"),
    "throws_derived": _OVERDRAWN,
    "throws_override": Way("exception", "bank::Closed: the bank is closed"),
    "throws_second_base": Way("exception", "bank::Audit: the books of the year do not balance"),
    "throws_plain": Way("exception", "bank::Frozen"),
    "throws_int": Way("exception", "int"),
    "throws_bad_alloc": Way("exception", "std::bad_alloc: std::bad_alloc"),
    "throws_system_error": Way("exception", "std::system_error: open: No such file or directory"),
    "out_of_range": Way("exception", r"std::out_of_range: vector::_M_range_check: .*5.*2\)"),
    "promises": _OVERDRAWN,
    "own_handler": _OVERDRAWN,
    "rethrows": _OVERDRAWN,
    "throws_after_others": Way("exception", "int"),
    "aborts_in_catch": Way("abort", None),
    "rethrows_nothing": Way("abort", r"(std::terminate\(\) was called)?"),
    "terminates_later": Way("abort", r"(std::terminate\(\) was called)?"),
}
KILLED = "sleeps", "spins"


class Death(NamedTuple):
    core: Path
    printed: str = ""


def ways_on(row: str, ways: dict[str, Way] = WAYS, *, under_qemu: bool = False) -> list[str]:
    """Most processors divide by zero in silence. For ARM and MIPS, the compiler adds a check.

    QEMU dies itself as it dumps a page of no file, and may have its own memory below the stack.
    """
    divides = row in ("x86_64", "i386", "arm", "thumb") or row.startswith("mips")
    lacking = set() if divides else {"division"}
    lacking |= {"past_the_file", "negative_index"} if under_qemu else set()
    return [way for way in ways if way not in lacking]


def built(row: str, folder: Path, *, bare: bool = False, flags: str = "-O2") -> Program:
    """`bare` is static and stripped, so that nothing has a name."""
    require_row(row, cxx=True)
    source = PROGRAMS / ("deaths.c" if row == "riscv32" else "deaths.cpp")
    protects = "" if row == "riscv32" else "-fstack-protector-explicit"
    recipe = Recipe(source, "deaths", f"{flags} -w {protects}", static=bare)
    program = Program(row, folder / "sysroot", toolchain.build(recipe, row, folder / "sysroot"))
    if bare:
        output(binutil(row, "strip"), program.file)
    return program


def died(command: list[str], folder: Path, to: Path, kill: int = signal.SIGSEGV) -> Death:
    """Runs it to its core. If it prints a line, it is then killed."""
    under_qemu = command[0].startswith("qemu")
    if not under_qemu:
        faults.require_kernel_cores()
    options = {"cwd": folder, "stderr": subprocess.PIPE}
    with faults.running(*command, preexec_fn=faults.dumping(not under_qemu), **options) as process:
        if process.stdout.readline():
            stat = Path(f"/proc/{process.pid}/stat")
            faults.until(lambda: "sleeps" not in command or ") S " in stat.read_text())
            process.send_signal(kill)
        printed = process.communicate(timeout=60)[1].decode(errors="replace")
    (core,) = folder.glob("qemu_*.core" if under_qemu else "core*")
    return Death(core.rename(to), re.sub(r"qemu: uncaught .*", "", printed).strip())


def mistake(way: str, cause: dict | None, printed: str = "") -> str | None:
    """What is wrong with a `cause` in JSON, if anything is."""
    kind, message = WAYS[way]
    pattern = re.escape(printed) if message == PRINTED else message or ""
    if cause and cause["kind"] == kind and re.fullmatch(pattern, cause["message"] or "", re.S):
        return None
    return f"{way}: {cause}, not {kind} with {pattern}"


# Each test has a home of its own, but rustup's toolchains and Go's cache are in the user's.
_AT_HOME = "env", "-u", "XDG_CACHE_HOME", f"HOME={pwd.getpwuid(os.getuid()).pw_dir}"
RUST_PANICS = "formatted", "literal", "unwraps", "expects", "indexes", "in_thread"
GO_PANICS = (
    *("literal", "formatted", "plainError", "wrapped", "number", "indexes", "nilPointer"),
    *("nilMap", "divides", "unlocks", "inGoroutine"),
)


def built_rust(folder: Path, flags: str) -> Path:
    require("rustc")
    faults.require_native()
    options = "--edition=2021", "-C", "panic=abort", *flags.split()
    output(*_AT_HOME, "rustc", *options, PROGRAMS / "panics.rs", "-o", folder / "rust")
    return folder / "rust"


def built_go(folder: Path, flag: str, machine: str = "amd64") -> Path:
    require("go")
    settings = "CGO_ENABLED=0", f"GOARCH={machine}"
    output(
        *_AT_HOME,
        *settings,
        "go",
        "build",
        flag,
        "-o",
        folder / "go",
        PROGRAMS / "go_panics/main.go",
    )
    return folder / "go"
