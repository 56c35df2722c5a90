"""Compiles the agent with whatever compiler there is, and keeps it in the cache."""

import contextlib
import hashlib
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from unspool import cache
from unspool.agent.constants import constants_header
from unspool.arch import Arch
from unspool.arch.freestanding import freestanding
from unspool.binary.elf import open_all
from unspool.errors import UnspoolError
from unspool.files import replacing
from unspool.selftest.toolchains import TOOLCHAINS
from unspool.selftest.tools import ToolFailure, run_tool

_SOURCES = Path(__file__).with_name("c")
FOLDER = "agents-1"
_PATIENCE_SECONDS = 300
# At -Os, compilers for 32 bits call their own library for arithmetic that -O2 writes out.
_FLAGS = (
    "-std=gnu11 -O2 -g0 -s -static -nostdlib -ffreestanding -fno-pic -fno-pie -fno-strict-aliasing "
    "-fno-stack-protector -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables "
    "-ffunction-sections -Wl,--gc-sections -Wl,-z,norelro -Wl,-z,noexecstack"
)


def _with_flags(words: list[str], arch: Arch) -> list[str]:
    """The user's own come last, and so count."""
    target = freestanding(arch)
    names = [Path(word).name for word in words]
    if "zig" in names or "ziglang" in names:
        return [*words, "-target", target.zig_target, *target.zig_flags.split()]
    flags = target.flags.split()
    if any(word.startswith("-mcpu=") for word in words):  # which a -march would overrule
        flags = [flag for flag in flags if not flag.startswith("-march=")]
    if any(name.startswith("clang") for name in names):
        flags += [f"--target={target.clang_target}", "-fuse-ld=lld"]
    own = next((n for n, word in enumerate(words) if word.startswith("-")), len(words))
    return [*words[:own], *flags, *words[own:]]


def _compilers(arch: Arch) -> Iterator[list[str]]:
    """Those that may be able to, the likeliest first."""
    rows = (row.cc for row in TOOLCHAINS.values() if row.arch.runs_with(arch))
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]  # noqa: PTH117
    patterns = (f"{prefix}*-gcc" for prefix in freestanding(arch).prefixes)
    others = (cc.name for name in patterns for f in folders for cc in sorted(f.glob(name)))
    ours = (elf.arch for elf in open_all([Path(sys.executable)]))
    native = ["cc"] if any(own and own.runs_with(arch) for own in ours) else []
    names = dict.fromkeys((*rows, *native, *others, "clang"))
    yield from ([name] for name in names if shutil.which(name))
    if shutil.which("zig"):
        yield ["zig", "cc"]
    if find_spec("ziglang"):
        yield [sys.executable, "-m", "ziglang", "cc"]


def _compile(compiler: list[str], arch: Arch, constants: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="unspool-agent-") as folder:
        Path(folder, "constants.h").write_text(constants)
        program, sources = Path(folder, "unspool-agent"), sorted(_SOURCES.glob("*.c"))
        command = [*_with_flags(compiler, arch), *_FLAGS.split(), "-I", folder]
        run_tool([*command, *sources, "-o", program], _PATIENCE_SECONDS)
        if not any(elf.arch and elf.arch.runs_with(arch) for elf in open_all([program])):
            raise ToolFailure(f"{compiler[0]} made no program for {arch.name}")
        return program.read_bytes()


def _build(arch: Arch, constants: str, cc: str | None) -> bytes:
    subject, failures = f"the agent for {arch.name}", list[str]()
    try:
        compilers = _compilers(arch) if cc is None else [shlex.split(cc)]
    except ValueError as error:
        raise UnspoolError(cc, str(error).lower(), "quote it as for a shell") from error
    for compiler in filter(None, compilers):
        try:
            return _compile(compiler, arch, constants)
        except ToolFailure as failure:
            failures.append(str(failure))
    advice = (
        "install clang and lld, or the extra unspool[agent], "
        f"or build it once with `unspool agent --arch {arch.name} --cc COMMAND -o FILE`"
    )
    cause = failures[0] if failures else "there is no compiler for it"
    raise UnspoolError(subject, cause, advice if cc is None else "check --cc")


def _sealed(program: bytes) -> bytes:
    """As it lies in the cache. What runs as root on a board is not taken damaged."""
    return hashlib.sha256(program).digest() + program


def agent_for(arch: Arch, cc: str | None = None) -> bytes:
    """The program. One that `cc` builds takes the place of the one in the cache."""
    constants = constants_header(arch)
    sources = (path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]")))
    recipe = f"{constants}{_FLAGS}{freestanding(arch)}".encode() + b"".join(sources)
    path = cache.folder() / FOLDER / f"{arch.name}-{hashlib.sha256(recipe).hexdigest()[:16]}"
    entry = cache.Entry(path)
    with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if cc is None and kept == _sealed(program := kept[hashlib.sha256().digest_size :]):
            return program
    program = _build(arch, constants, cc)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(_sealed(program))
        entry.has_grown(len(program))
    return program
