"""Python scripts that are run to a core, and faulthandler's account of their threads."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks.referee.recording.debian import Archive

from .command import Stack
from .faults import ran_to_core
from .tools import PYTHONS, UNPACKED, require_python

STACKS = Path(__file__).resolve().parents[1] / "programs/python_stacks.py"
LOOP = "_PyEval_EvalFrameDefault"
RELEASES = [  # as parameters of a test
    pytest.param(version, marks=() if version in PYTHONS else pytest.mark.test_all)
    for version in ("3.11", "3.12", "3.13", "3.14")
]


class ForeignPython(NamedTuple):
    """Debian's, for another architecture."""

    release: str
    architecture: str  # Debian's name for it
    version: str
    row: str

    def __str__(self) -> str:
        return f"python{self.version}-{self.architecture}"

    @property
    def root(self) -> Path:
        return UNPACKED.with_name("pythons") / str(self)

    @property
    def program(self) -> Path:
        return self.root / f"usr/bin/python{self.version}"

    def fetch(self) -> None:
        """Into `root`, unless it is there."""
        if self.root.exists():
            return
        self.root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root.parent) as folder:
            new = Path(folder, "root")
            archive = Archive(Path(folder, "apt"), self.release, self.architecture)
            archive.unpack([f"python{self.version}-minimal"], new, with_dependencies=True)
            for link in [path for path in new.rglob("*") if path.is_symlink()]:
                if (target := link.readlink()).is_absolute():  # it would lead out of the root
                    link.unlink()
                    link.symlink_to(os.path.relpath(new / target.relative_to("/"), link.parent))
            if not (new / "lib").exists():
                (new / "lib").symlink_to("usr/lib")
            new.rename(self.root)


FOREIGN_PYTHONS = (
    ForeignPython("bookworm", "armhf", "3.11", "thumb"),
    ForeignPython("bookworm", "i386", "3.11", "i386"),
    ForeignPython("bookworm", "ppc64el", "3.11", "ppc64le"),
    ForeignPython("bookworm", "mipsel", "3.11", "mipsel"),
    ForeignPython("bookworm", "mips64el", "3.11", "mips64el"),
    ForeignPython("trixie", "armhf", "3.13", "thumb"),
    ForeignPython("trixie", "arm64", "3.13", "aarch64"),
)


class Call(NamedTuple):
    """As faulthandler spells it: in ASCII, with escapes."""

    function: str
    file: str
    line: int | None


class Dumped(NamedTuple):
    core: Path
    stderr: str

    @property
    def threads(self) -> list[list[Call]]:
        return listed_threads(self.stderr)


def listed_threads(report: str) -> list[list[Call]]:
    """What faulthandler wrote, sorted."""
    threads = []
    for part in report.split("(most recent call first):\n")[1:]:
        found = re.findall(r'^  File "(.*)", line (\d+|\?+) in (.*)$', part, re.M)
        calls = [Call(name, file, int(n) if n.isdigit() else None) for file, n, name in found]
        threads.append(calls)
    return sorted(filter(None, threads))


def _spelled(text: str) -> str:
    return "".join(c if " " <= c <= "~" else c.encode("unicode_escape").decode() for c in text)


def calls_in(thread: Stack) -> list[Call]:
    frames = (frame for frame in thread["frames"] if frame["kind"] == "python")
    return [Call(_spelled(f["function"]), _spelled(f["file"]), f["line"]) for f in frames]


def shown_threads(threads: Sequence[Stack]) -> list[list[Call]]:
    """To compare with `listed_threads`."""
    return sorted(filter(None, map(calls_in, threads)))


def dumped(command: Sequence[object], folder: Path) -> Dumped:
    core, done = ran_to_core(list(map(str, command)), folder, timeout=120)
    return Dumped(core, done.stderr.decode(errors="replace"))


def python_core(version: str, script: Path | str, folder: Path, *arguments: str) -> Dumped:
    """The kernel's core of a script, or of source text, that crashes. `folder` is made if need be.

    For example: python_core("3.14", "import ctypes; ctypes.string_at(0)", tmp_path).core
    """
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(script, str):
        (folder / "script.py").write_text(script)
        script = folder / "script.py"
    return dumped([require_python(version), "-I", "-S", script, *arguments], folder)
