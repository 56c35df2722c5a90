"""Builds a workload into a sysroot with Debian's cross compilers."""

import hashlib
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..elf import Elf
from ..errors import RefereeError
from .libraries import library
from .recipes import BUILD, PROGRAMS, Recipe

_PICOLIBC = "/usr/lib/picolibc/riscv64-unknown-elf"
PICOLIBC_LIBRARIES = f"{_PICOLIBC}/lib/rv32imac/ilp32"
_LIBRARIES = ("libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6")


@dataclass(frozen=True)
class Target:
    triple: str
    qemu: str
    flags: str = ""
    clang_flags: str = ""
    cpu: str = ""


TARGETS = {
    "x86_64": Target("x86_64-linux-gnu", "qemu-x86_64", cpu="max"),
    "i386": Target("i686-linux-gnu", "qemu-i386", cpu="max"),
    "arm": Target("arm-linux-gnueabihf", "qemu-arm", "-marm -funwind-tables"),
    "thumb": Target("arm-linux-gnueabihf", "qemu-arm", "-mthumb -funwind-tables"),
    "aarch64": Target("aarch64-linux-gnu", "qemu-aarch64", cpu="neoverse-n1"),
    "ppc32": Target("powerpc-linux-gnu", "qemu-ppc", clang_flags="-msecure-plt"),
    "ppc64": Target("powerpc64-linux-gnu", "qemu-ppc64"),
    "ppc64le": Target("powerpc64le-linux-gnu", "qemu-ppc64le"),
    "riscv64": Target(
        "riscv64-linux-gnu",
        "qemu-riscv64",
        clang_flags="-mno-relax -isystem /usr/riscv64-linux-gnu/include",
    ),
    "riscv32": Target(
        "riscv64-unknown-elf",
        "qemu-riscv32",
        f"-march=rv32imac -mabi=ilp32 -isystem {_PICOLIBC}/include",
        "--target=riscv32-unknown-elf -mno-relax",
    ),
    "mips": Target("mips-linux-gnu", "qemu-mips"),
    "mipsel": Target("mipsel-linux-gnu", "qemu-mipsel"),
    "mips16": Target("mips-linux-gnu", "qemu-mips", "-mips16"),
    "mips64el": Target("mips64el-linux-gnuabi64", "qemu-mips64el"),
}


def _library_folder(arch: str) -> Path:
    native = Path("/usr/lib", TARGETS[arch].triple)
    return native if arch == "x86_64" else Path("/usr", TARGETS[arch].triple, "lib")


def missing_packages(arch: str, *, clang: str = "", cxx: bool = False) -> list[str]:
    """The Debian packages to install before this row can be built and run."""
    target = TARGETS[arch]
    suffix = "" if arch == "x86_64" else f"-{target.triple}"
    found: dict[str, object] = {
        "qemu-user": shutil.which(target.qemu),
        f"gcc{suffix}": shutil.which(f"{target.triple}-gcc"),
    }
    if arch == "riscv32":
        found[f"picolibc{suffix}"] = Path(_PICOLIBC).is_dir()
    else:  # it also brings the C library's headers and the libraries of the sysroot
        runtime = _library_folder(arch) / "libstdc++.so.6"
        driver = shutil.which(f"{target.triple}-g++")
        found[f"g++{suffix}"] = runtime.exists() and (driver or not cxx)
    if clang:
        found[clang] = shutil.which(clang)
    return [package for package, present in found.items() if not present]


def require(arch: str, *, clang: str = "", cxx: bool = False) -> None:
    if lacking := missing_packages(arch, clang=clang, cxx=cxx):
        raise RefereeError(f"to record {arch}, install Debian's {' '.join(lacking)}")


def _run(folder: Path, command: str, *arguments: str | Path) -> None:
    maps = [f"-ffile-prefix-map={prefix}=/src" for prefix in (BUILD, PROGRAMS, folder)]
    line = [*command.split(), *map(str, arguments), *maps]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RefereeError(f"{' '.join(line)} failed:\n{done.stderr}")


def _driver(recipe: Recipe, arch: str) -> str:
    """It links, whatever compiles."""
    return f"{TARGETS[arch].triple}-{'g++' if recipe.cxx else 'gcc'}"


@cache
def _version(compiler: str) -> bytes:
    return subprocess.run([compiler, "--version"], capture_output=True).stdout


@cache
def _runtime_digest(arch: str) -> bytes:
    paths = [_library_folder(arch) / name for name in _LIBRARIES]
    if arch == "riscv32":
        paths = [Path(PICOLIBC_LIBRARIES, "libc.a")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).digest()


def _tools_digest(recipe: Recipe, arch: str) -> str:
    """Changes with the row's flags, its C library, and the compilers that the recipe uses."""
    versions = b"".join(map(_version, filter(None, (recipe.clang, _driver(recipe, arch)))))
    tools = repr(TARGETS[arch]).encode() + _runtime_digest(arch) + versions
    return hashlib.sha256(tools).hexdigest()[:8]


def fingerprint(recipe: Recipe, arch: str) -> str:
    """A recording is out of date when this changes."""
    require(arch, clang=recipe.clang, cxx=recipe.cxx)
    return f"{recipe.fingerprint(arch)}-{_tools_digest(recipe, arch)}"


def _clang(recipe: Recipe, arch: str) -> str:
    target = TARGETS[arch]
    command = f"{recipe.clang} --target={target.triple} -Wno-unused-command-line-argument"
    # clang would take the bare-metal gcc's headers for its own.
    if recipe.cxx and arch == "riscv64":
        for folder in sorted(Path("/usr", target.triple, "include/c++").glob("*"))[-1:]:
            command += f" -isystem {folder} -isystem {folder / target.triple}"
    return f"{command} {target.clang_flags}"


def build(recipe: Recipe, arch: str, sysroot: Path) -> str:
    """Puts the program and its libraries under sysroot; returns its guest path."""
    require(arch, clang=recipe.clang, cxx=recipe.cxx)
    target, folder = TARGETS[arch], recipe.source.parent
    driver = _driver(recipe, arch)
    static = recipe.static or arch == "riscv32"
    program, unit = sysroot / "bin" / recipe.name, sysroot / "unit.o"
    program.parent.mkdir(parents=True)
    compiler = f"{_clang(recipe, arch) if recipe.clang else driver} {target.flags}"
    flags = f"-g -Wall {'-fno-PIE' if static else '-fPIE'} {recipe.flags}"
    includes, inputs = [f"-I{PROGRAMS}"], [unit]
    if recipe.library:
        tools = _tools_digest(recipe, arch)
        linked = library(recipe, arch, target.triple, f"{compiler} {flags}", tools)
        includes += [f"-I{headers}" for headers in linked.includes]
        inputs.append(linked.archive)
    _run(folder, f"{compiler} {flags} -c", recipe.source.name, *includes, "-o", unit)
    if arch == "riscv32":
        link = f"{driver} {target.flags} -O2 -g -nostdlib -Wl,--gc-sections riscv32.c"
        libraries = f"{recipe.link} -L{PICOLIBC_LIBRARIES} -lc -lgcc"
        _run(PROGRAMS, link, *inputs, *libraries.split(), "-o", program)
    else:
        link = f"{driver} {target.flags} {'-static' if static else '-pie -Wl,-z,lazy'}"
        _run(folder, link, *inputs, *recipe.link.split(), "-o", program)
    if interpreter := Elf(program.read_bytes()).interpreter:
        for path in (interpreter, *(f"/lib/{name}" for name in _LIBRARIES)):
            (sysroot / path[1:]).parent.mkdir(exist_ok=True)
            original = _library_folder(arch) / Path(path).name
            if not original.exists():  # n64's loader is only in lib64
                original = _library_folder(arch).parent / path[1:]
            shutil.copy2(original, sysroot / path[1:])
    return f"/bin/{recipe.name}"
