"""The compiler and emulator of each row, and building and running the program with them."""

import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from unspool.arch import ARCHES, Arch
from unspool.binary.elf import open_all
from unspool.errors import UnspoolError
from unspool.selftest.tools import ToolFailure, run_tool

INCLUDE_DIR = Path(__file__).parents[1] / "include"
_ASSETS = Path(__file__).with_name("assets")
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Toolchain:
    """A row of assets/toolchains.toml. With no `qemu`, the program runs natively."""

    name: str
    arch: Arch
    machine: str
    cc: str
    qemu: str
    packages: str
    flags: str = ""
    runtime: str = ""
    runtime_flags: str = ""
    sysroot: Path | None = None

    @property
    def is_native(self) -> bool:
        return any(elf.arch is self.arch for elf in open_all([Path(sys.executable)]))

    def chosen(self, cc: str | None, qemu: str | None, sysroot: Path | None) -> "Toolchain":
        """With the user's commands, and else with this machine's own if it is of this row."""
        row = self
        if self.is_native and not sysroot:
            own = self.cc if shutil.which(self.cc) else "cc"
            row = replace(row, cc=own, qemu="", packages="gcc libc6-dev", runtime="")
        if cc:
            row = replace(row, cc=cc, packages="", runtime="")
        return replace(row, qemu=row.qemu if qemu is None else qemu, sysroot=sysroot)

    def build(self, program: Path) -> None:
        install = f"install Debian's {self.packages}, or name another compiler with --cc"
        advice = install if self.packages else "check --cc"
        command = [*self._command(self.cc, advice), *self.flags.split()]
        if self.qemu and not self.sysroot:
            command.append("-static")
        command += ["-O2", "-Wl,--build-id", f"-I{INCLUDE_DIR}", str(_ASSETS / "chain.c")]
        if self.runtime:
            command += [str(_ASSETS / self.runtime), *self.runtime_flags.split()]
        self._run([*command, "-o", str(program)], advice)
        if not any(elf.arch is self.arch for elf in open_all([program])):
            cause = f"{self.cc} made no program for {self.arch.name}"
            raise UnspoolError(self.name, cause, "name its architecture with --arch")

    def run(self, program: Path) -> tuple[bytes, bytes]:
        """Its standard output and standard error."""
        command = []
        if self.qemu:
            command = self._command(self.qemu, "install Debian's qemu-user, or give --qemu")
            if self.sysroot:  # or this machine's ld.so.cache may lead its loader to our own libc
                command += ["-L", str(self.sysroot), "-E", "LD_LIBRARY_PATH=/lib"]
        done = self._run([*command, str(program)], "check --qemu and --sysroot")
        return done.stdout, done.stderr

    def _command(self, text: str, advice: str) -> list[str]:
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise UnspoolError(text, str(error).lower(), "quote it as for a shell") from error
        if not words or not shutil.which(words[0]):
            raise UnspoolError(self.name, f"{''.join(words[:1])} was not found", advice)
        return words

    def _run(self, command: list[str], advice: str) -> subprocess.CompletedProcess[bytes]:
        try:
            return run_tool(command, _PATIENCE_SECONDS)
        except ToolFailure as failure:
            raise UnspoolError(self.name, str(failure), advice) from failure


TOOLCHAINS = {
    name: Toolchain(name, ARCHES[row.pop("arch", name)], **row)
    for name, row in tomllib.loads((_ASSETS / "toolchains.toml").read_text()).items()
}
