"""Which QEMU runs a program, and with what arguments."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from unspool.arch import Arch
from unspool.binary.elf import PT_INTERP, ElfFile, open_all, text
from unspool.binary.image import Binary
from unspool.errors import UnspoolError
from unspool.frames import printable
from unspool.modules.locate import Locator
from unspool.modules.sysroot import inside
from unspool.selftest.toolchains import TOOLCHAINS
from unspool.sources.live.command import Command, first_environment

_LOADED = 97  # the status with which the plugin answers a probe
_PLUGINS = ("plugin", "plugin7")  # for QEMU up to 11.0, and from 11.1 on
_PATIENCE_SECONDS = 30
_LOADER_CACHE, _LIBRARY_PATH = "/etc/ld.so.cache", b"LD_LIBRARY_PATH"


def _emulator(arch: Arch, given: Path | None) -> str:
    if given:
        if not (found := shutil.which(given) or shutil.which(given.absolute())):
            raise UnspoolError(given, "no such program", "check --qemu")
        return str(found)
    rows = (row.qemu for row in TOOLCHAINS.values() if row.arch.runs_with(arch))
    name = next(rows, f"qemu-{arch.name}")
    if not (found := shutil.which(name) or shutil.which(f"{name}-static")):
        advice = "install the package qemu-user, or name one with --qemu"
        raise UnspoolError(name, "it was not found", advice)
    return found


def _loader(elf: ElfFile) -> str | None:
    segment = elf.segment(PT_INTERP)
    return text(elf.read(segment.offset, segment.file_size)) if segment else None


def _would_mix_libraries(sysroot: Path, arch: Arch) -> bool:
    """QEMU takes from this machine what a sysroot lacks: its ld.so.cache, and so its C library.

    With a loader of another build, that crashes, or hangs in a forked child.
    """
    if inside(sysroot, _LOADER_CACHE).exists() or not Path(_LOADER_CACHE).exists():
        return False
    listed = re.findall(rb"(/[^\0]*/libc\.so\.6)\0", Path(_LOADER_CACHE).read_bytes())
    ours = (Path(path) for path in map(os.fsdecode, listed) if not inside(sysroot, path).exists())
    return any(elf.arch and elf.arch.runs_with(arch) for elf in open_all(ours))


def _sysroot(elf: ElfFile, arch: Arch, given: Sequence[Path]) -> Path | None:
    """The first that has the program's loader. Debian's cross compilers bring one each."""
    if not (loader := _loader(elf)):
        return given[0] if given else None
    rows = (row for row in TOOLCHAINS.values() if row.arch is arch and not row.is_native)
    crosses = [Path("/usr", row.cc.removesuffix("-gcc")) for row in rows]
    for root in given or (*crosses, Path("/")):
        if inside(root, loader).is_file():
            return root
    if given and Path(loader).is_file():
        return given[0]
    where = f"in {', '.join(map(str, given))}" if given else "here"
    advice = "give the target's files with --sysroot"
    raise UnspoolError(elf.name, f"its loader {loader} is not {where}", advice)


@dataclass(frozen=True)
class Plugin:
    path: str

    def options(self, *arguments: str) -> list[str]:
        return ["-plugin", ",".join((f"file={self.path.replace(',', ',,')}", *arguments))]


@dataclass(frozen=True)
class Refusal:
    """Why a QEMU loads none of our plugins."""

    cause: str
    advice: str

    @classmethod
    def of(cls, complaints: Sequence[str]) -> "Refusal":
        """From what it said to each plugin. One for another version is the least telling."""
        telling = [text for text in complaints if "API version" not in text]
        lines = (telling or complaints)[-1].strip().splitlines() or ["it gives no reason"]
        # As in "qemu-arm: Could not load plugin /x/plugin.so: plugin requires API version 7, …"
        cause = printable(re.sub(r"^\S*qemu\S*: (Could not load plugin .*?: )?", "", lines[0]))
        if "unknown option" in cause:
            wanted = "one that is linked dynamically and built with --enable-plugins"
            return cls(cause, f"give --qemu {wanted}, as Debian 12's is")
        return cls(cause, "give --qemu another" if telling else "give --qemu one from 7.2 to 11.1")


@dataclass(frozen=True)
class Qemu:
    path: str
    program: Path
    words: Sequence[str]  # the program's name as it was given, and its arguments
    binary: Binary
    sysroot: Path | None
    open_files: int | None

    @classmethod
    def for_command(
        cls,
        words: Sequence[str],
        emulator: Path | None,
        sysroots: Sequence[Path],
        open_files: int | None,
    ) -> "Qemu":
        program = Path((None if "/" in words[0] else shutil.which(words[0])) or words[0])
        binary = Locator().open(program)
        if not os.access(program, os.X_OK):
            raise UnspoolError(program, "it is not executable", "chmod +x it")
        path, sysroot = (
            _emulator(binary.arch, emulator),
            _sysroot(binary.elf, binary.arch, sysroots),
        )
        return cls(path, program.absolute(), words, binary, sysroot, open_files)

    @property
    def arch(self) -> Arch:
        return self.binary.arch

    def plugin(self) -> Plugin | Refusal:
        """The one that it loads. Either way, a trial does not get as far as running the program."""
        complaints = []
        for name in _PLUGINS:
            spec = find_spec(f"unspool.trace.{name}")
            plugin = Plugin((spec and spec.origin) or "")
            trial = self._trial(*plugin.options(f"probe={_LOADED}"), self.program)
            if trial.returncode == _LOADED:
                return plugin
            complaints.append(os.fsdecode(trial.stderr))
        return Refusal.of(complaints)

    def check(self) -> None:
        if b"QEMU_LD_PREFIX" not in self._trial("-h").stdout:
            advice = f"give --qemu the user-mode emulator for {self.arch.name}"
            raise UnspoolError(self.path, "it is not qemu-user", advice)

    def unreadable_log(self) -> UnspoolError:
        advice = "give --qemu one that was built with plugins, or with capstone"
        return UnspoolError(self.path, "its log does not list the instructions", advice)

    def _trial(self, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                [self.path, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={},
                timeout=_PATIENCE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = getattr(error, "strerror", "it did not finish")
            raise UnspoolError(self.path, f"cannot be run ({cause})", "check --qemu") from error

    def command(self, options: Sequence[str]) -> Command:
        """The loader's variables are for the program's, not QEMU's. -E cannot pass a comma."""
        environment, loader = first_environment(), _loader(self.binary.elf)
        if self.sysroot and loader and _would_mix_libraries(self.sysroot, self.arch):
            own = bytes(inside(self.sysroot, loader).parent.absolute())
            folders = filter(None, (environment.get(_LIBRARY_PATH), own))
            environment[_LIBRARY_PATH] = b":".join(folders)
        words = [self.path, *options, "-0", self.words[0]]
        for name, value in list(environment.items()):
            if name.startswith(b"LD_") and b"," not in value:
                words += ["-E", os.fsdecode(name + b"=" + environment.pop(name))]
        if self.sysroot and self.sysroot != Path("/"):
            words += ["-L", str(self.sysroot.absolute())]
        return Command([*words, str(self.program), *self.words[1:]], self.open_files, environment)
