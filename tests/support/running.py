"""Building programs that include unspool.h, running them, and reading what they print."""

import re
import resource
import subprocess
from pathlib import Path

from benchmarks.referee.recording.recipes import PROGRAMS
from benchmarks.referee.recording.toolchain import PICOLIBC_LIBRARIES, TARGETS

from .programs import library
from .tools import binutil, output, require, require_row

SOURCES = Path(__file__).resolve().parents[1] / "programs"
INCLUDE = Path(__file__).resolve().parents[2] / "src/unspool/include"


def compiler(row: str, clang: bool = False) -> list[str]:
    """With the tables that the toolchain makes by default, and any warning an error."""
    target = TARGETS[row]
    flags = [*target.flags.replace("-funwind-tables", "").split(), f"-I{INCLUDE}"]
    flags += ["-Wall", "-Wextra", "-Werror"]
    if not clang:
        return [binutil(row, "gcc"), *flags]
    require("clang")
    flags = [flag for flag in flags if flag != "-mips16"]  # which clang cannot assemble
    return ["clang", f"--target={target.triple}", *target.clang_flags.split(), *flags]


def link(row: str, program: Path, flags: str, *sources: Path) -> Path:
    runtime: list[object] = []
    if row == "riscv32":
        runtime = ["-nostdlib", PROGRAMS / "riscv32.c", f"-L{PICOLIBC_LIBRARIES}", "-lc", "-lgcc"]
    output(*compiler(row), "-Wl,--build-id", *sources, *flags.split(), *runtime, "-o", program)
    return program


def sysroot(row: str) -> Path:
    is_cross = row not in ("x86_64", "riscv32")
    return library(row, "libc.so.6").resolve().parents[1] if is_cross else Path("/")


def _limit() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))


def run(
    row: str, program: Path, *arguments: str, status: int = 0, native: bool = False
) -> subprocess.CompletedProcess[bytes]:
    """In its own folder, with a small stack, and with pipes for its output."""
    require_row(row)
    root = "-L", sysroot(row), "-E", "LD_LIBRARY_PATH=/lib"
    qemu = [] if native else [TARGETS[row].qemu, "-s", "256K", *root]
    done = subprocess.run(
        [*qemu, program, *arguments],
        capture_output=True,
        cwd=program.parent,
        preexec_fn=_limit,
        timeout=60,
    )
    assert done.returncode == status, done.stderr
    return done


def functions(text: str) -> list[str]:
    """The names in the frames that `symbolize` has written."""
    return re.findall(r"(?:#\d+|^ {4}) *[0-9a-f]+ ([^\s+]+)", text, re.MULTILINE)


def line_of(source: Path, comment: str) -> int:
    lines = source.read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if f"/* {comment} */" in line)
