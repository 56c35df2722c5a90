"""musl for MIPS, and programs that are built against it as a router's are."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.referee.recording.debian import Archive
from benchmarks.referee.recording.recipes import PROGRAMS

from .programs import Program
from .tools import UNPACKED, binutil, output, require, require_row

# MIPS16 has no system call and no atomic instruction, so files with those stay 32-bit code.
# So do the mathematics, and files with a weak stand-in: ld 2.40 takes the 32-bit function that
# replaces a MIPS16 one for MIPS16 too.
_MIPS16_IF_POSSIBLE = """#!/bin/sh
for source; do :; done
case "$source" in
    src/math/* | src/complex/*) ;;
    *.c) grep -qE '^weak |weak_alias.([^_]|__simple)' "$source" ||
        {{ {gcc} -mips16 "$@" 2>/dev/null && exit; }} ;;
esac
exec {gcc} "$@"
"""


class Musl(NamedTuple):
    row: str
    is_mips16: bool  # built from Debian's source with -Os -mips16; else it is Debian's own build

    def __str__(self) -> str:
        return f"musl-{self.row}"

    @property
    def root(self) -> Path:
        """It has `include` and `lib`."""
        return UNPACKED.with_name("musl") / str(self)

    def fetch(self) -> None:
        """Into `root`, unless it is there."""
        if self.root.exists():
            return
        require("apt-get", "dpkg-source")
        self.root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root.parent) as folder:
            (new := Path(folder, "root")).mkdir()
            (self._compile if self.is_mips16 else self._unpack)(Path(folder), new)
            new.rename(self.root)

    def _unpack(self, folder: Path, root: Path) -> None:
        Archive(folder / "apt", "bookworm", self.row).unpack(["musl", "musl-dev"], folder)
        triple = f"{self.row}-linux-musl"
        for part in "include", "lib":
            (folder / "usr" / part / triple).rename(root / part)
        (folder / "lib" / triple / "libc.so").replace(root / "lib/libc.so")

    def _compile(self, folder: Path, root: Path) -> None:
        Archive(folder / "apt", "bookworm", "source").unpack_source("musl", folder / "source")
        gcc, wrapper = binutil(self.row, "gcc"), folder / "cc"
        wrapper.write_text(_MIPS16_IF_POSSIBLE.format(gcc=gcc))
        wrapper.chmod(0o755)
        options = f"--target={gcc.removesuffix('-gcc')}", f"--prefix={root}", f"--syslibdir={root}"
        output("./configure", *options, "CFLAGS=-Os", cwd=folder / "source")
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        # Code for the shared library does for the static one too, which halves the work.
        objects = "AOBJS=$(LOBJS)"
        output("make", jobs, f"CC={wrapper}", objects, "install", cwd=folder / "source")

    def build(self, source: Path, folder: Path, *, static: bool) -> Program:
        """With -Os -mips16, no unwind tables and no build-id, as folder/sysroot/bin/STEM."""
        require_row(self.row)
        self.fetch()
        sysroot, lib, loader = folder / "sysroot", self.root / "lib", "/lib/ld-musl.so.1"
        (sysroot / "bin").mkdir(parents=True)
        if not static:
            (sysroot / "lib").mkdir()
            shutil.copy(lib / "libc.so", sysroot / "lib")
            (sysroot / loader[1:]).symlink_to("libc.so")
        flags = "-Os -mips16 -g -fno-asynchronous-unwind-tables -fno-pie -no-pie -nostdlib -w"
        output(
            binutil(self.row, "gcc"),
            *flags.split(),
            "-Wl,--build-id=none",
            *("-nostdinc", "-isystem", self.root / "include", "-I", PROGRAMS),
            "-static" if static else f"-Wl,--dynamic-linker={loader}",
            *(lib / "crt1.o", lib / "crti.o", source, f"-L{lib}"),
            *("-Wl,--start-group", "-lc", "-lgcc", "-Wl,--end-group", lib / "crtn.o"),
            *("-o", sysroot / "bin" / source.stem),
        )
        return Program(self.row, sysroot, f"/bin/{source.stem}")


MUSLS = Musl("mipsel", is_mips16=False), Musl("mips16", is_mips16=True)
