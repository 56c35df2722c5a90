"""The programs that tests run, and the Debian packages that bring them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.recording.toolchain import TARGETS

ROWS = tuple(referee.ARCHES)
LIBC_ROWS = tuple(row for row in ROWS if row != "riscv32")  # those with shared libraries

_PACKAGE_OF = {
    "c++filt": "binutils",
    "chromium": "chromium",
    "clang": "clang",
    "dwz": "dwz",
    "eu-addr2line": "elfutils",
    "gdb-multiarch": "gdb-multiarch",
    "gdbserver": "gdbserver",
    "gzip": "gzip",
    "ld.lld": "lld",
    "lldb": "lldb",
    "llvm-symbolizer": "llvm",
    "lz4": "lz4",
    "perf": "linux-perf",
    "unshare": "util-linux",
    "xz": "xz-utils",
    "zstd": "zstd",
}


def missing_packages() -> list[str]:
    """Of all that any test needs."""
    for_rows = (package for row in ROWS for package in referee.missing_packages(row, cxx=True))
    return sorted({*for_rows, *_missing_for(*_PACKAGE_OF)})


def _missing_for(*programs: str) -> list[str]:
    return [_PACKAGE_OF[program] for program in programs if not shutil.which(program)]


def _leave_out_without(packages: list[str]) -> None:
    __tracebackhide__ = True
    if packages:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs Debian's {' '.join(packages)}")


def require(*programs: str) -> None:
    """Skips the test if one is missing, or with CI=true fails it."""
    _leave_out_without(_missing_for(*programs))


def require_row(row: str, *, clang: bool = False, cxx: bool = False) -> None:
    """Likewise for the row's compiler, binutils, C library and qemu."""
    _leave_out_without(referee.missing_packages(row, clang=clang, cxx=cxx))


def binutil(row: str, name: str) -> str:
    """The row's gcc, objdump, objcopy and so on."""
    lacking = referee.missing_packages(row, cxx=name == "g++")
    _leave_out_without([package for package in lacking if package != "qemu-user"])
    return f"{TARGETS[row].triple}-{name}"


def output(*command: object, cwd: Path | None = None) -> str:
    """Runs a program that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout
