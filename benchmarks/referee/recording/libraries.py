"""The libraries of the `others` suite: Debian's own builds, or else builds of Debian's source."""

import fcntl
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import RefereeError
from .debian import Archive, run
from .recipes import BUILD, Recipe

_RELEASE = "bookworm"  # Debian 12, whose cross compilers and C libraries the referee uses


class _Port(NamedTuple):
    architecture: str
    release: str = _RELEASE
    multiarch: str = ""  # its folder in /usr/lib, if that is not the compiler's triple


# Debian releases nothing for the other rows.
_PORTS = {
    "x86_64": _Port("amd64"),
    "i386": _Port("i386", multiarch="i386-linux-gnu"),
    "arm": _Port("armhf"),
    "thumb": _Port("armhf"),
    "aarch64": _Port("arm64"),
    "ppc64le": _Port("ppc64el"),
    "riscv64": _Port("riscv64", "trixie"),
    "mipsel": _Port("mipsel"),
    "mips64el": _Port("mips64el"),
}
_PACKAGES = {
    "gmp": "libgmp-dev",
    "libffi": "libffi-dev",
    "lua5.4": "liblua5.4-dev",
    "nettle": "nettle-dev",
}
# Lua's two commands, and the parts of its library that need more than picolibc has.
_LUA_LEFT_OUT = {"lua", "luac", "liolib", "loslib", "loadlib", "ldblib", "linit"}


class Library(NamedTuple):
    includes: list[Path]
    archive: Path


def library(recipe: Recipe, arch: str, triple: str, compiler: str, tools: str) -> Library:
    """The recipe's library.

    `compiler` is the command and flags that compile its program. `tools` is a digest of the
    toolchain: what another one has built is not reused.
    """
    name = recipe.library
    archive = f"lib{name.removeprefix('lib')}.a"
    if arch in _PORTS and not recipe.from_source:
        port = _PORTS[arch]
        root = _once(port.architecture, lambda folder: _unpack(port, folder)) / "usr"
        multiarch = port.multiarch or triple
        includes = [root / "include", root / "include" / multiarch, root / "include" / name]
        return Library(includes, root / "lib" / multiarch / archive)
    source = source_of(name)
    key = f"{arch}-{name}-{tools}"
    if name == "lua5.4":
        key += f"-{hashlib.sha256(compiler.encode()).hexdigest()[:8]}"
        root = _once(key, lambda folder: _compile_lua(source, compiler, triple, folder))
    else:
        root = _once(key, lambda folder: _configure_and_make(source, arch, triple, folder))
    return Library([root / "include"], root / "lib" / archive)


def source_of(name: str) -> Path:
    """Debian's, unpacked."""
    return _once("source", _unpack_sources) / name


def _once(name: str, make: Callable[[Path], None]) -> Path:
    """A folder of build/libraries, which appears whole and is made by one process."""
    folder = BUILD / "libraries" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"making {folder}", file=sys.stderr, flush=True)
            partial = folder.with_name(f"{name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(folder)
    return folder


def _unpack(port: _Port, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as state:
        Archive(Path(state), port.release, port.architecture).unpack([*_PACKAGES.values()], folder)


def _unpack_sources(folder: Path) -> None:
    for program, package in {"dpkg-source": "dpkg-dev", "m4": "m4"}.items():
        if not shutil.which(program):
            raise RefereeError(f"to build libraries from source, install Debian's {package}")
    with tempfile.TemporaryDirectory() as state:
        archive = Archive(Path(state), _RELEASE, "source")
        for name in _PACKAGES:
            archive.unpack_source(name, folder / name)
    (folder / "gmp/doc").mkdir()  # Debian has taken out the manual, which configure asks for
    (folder / "gmp/doc/Makefile.in").write_text("all install:\n")


def _configure_and_make(source: Path, arch: str, triple: str, folder: Path) -> None:
    """As the library's own scripts build it, assembly included."""
    options = [f"--host={triple}", f"--prefix={folder}", "--disable-shared", "--with-pic"]
    if arch == "mips16":  # GCC marks each function as MIPS16; the assembly stays MIPS32
        options.append("CFLAGS=-g -O2 -mips16 -Wa,-no-mips16")
    with tempfile.TemporaryDirectory() as scratch:
        run(source / "configure", *options, cwd=Path(scratch))
        run("make", f"-j{os.cpu_count()}", "install", cwd=Path(scratch))


def _compile_lua(source: Path, compiler: str, triple: str, folder: Path) -> None:
    headers = shutil.copytree(source / "src", folder / "include")
    (headers / "lua5.4-deb-multiarch.h").write_text('#define DEB_HOST_MULTIARCH ""\n')
    units = sorted(f.name for f in source.glob("src/*.c") if f.stem not in _LUA_LEFT_OUT)
    run(*compiler.split(), f"-ffile-prefix-map={headers}=/src", "-c", *units, cwd=headers)
    (folder / "lib").mkdir()
    run(f"{triple}-ar", "rcs", folder / "lib/liblua5.4.a", *sorted(headers.glob("*.o")))
