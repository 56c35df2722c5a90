"""The cores, debug files and sysroots of benchmarks.first_look, each made if it is missing."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import cores
from benchmarks.referee.recording.debian import Archive, run
from benchmarks.referee.recording.recipes import PROGRAMS

_ADDRESSES = 8
_LARGE_FUNCTION = 1000  # bytes

# llc aborts deep in instruction selection, as ARM has no such instruction.
_NOT_FOR_ARM = """
declare void @llvm.x86.sse2.pause()
define void @f() {
  call void @llvm.x86.sse2.pause()
  ret void
}
"""


class Crash(NamedTuple):
    core: Path
    program: Path
    sysroot: Path


class DebugFile(NamedTuple):
    path: Path
    program: Path
    sysroot: Path  # which holds both
    addresses: Path  # one a line


def _armhf_sysroot(folder: Path, package: str) -> Path:
    sysroot = folder / "sysroot"
    if not (sysroot / "lib").exists():
        archive = Archive(folder / "apt", "trixie", "armhf")
        archive.unpack([package], sysroot, with_dependencies=True)
        (sysroot / "lib").symlink_to("usr/lib")
    return sysroot


def _crash_under_qemu(crash: Crash, *arguments: str | Path) -> None:
    """In a folder of its own, as the kernel then dumps QEMU too."""
    qemu = ["qemu-arm", "-L", crash.sysroot, "-E", "LLVM_DISABLE_SYMBOLIZATION=1"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [*qemu, crash.program, *arguments],
            cwd=folder,
            capture_output=True,
            preexec_fn=cores.allow_cores,
        )
        (core,) = Path(folder).glob("qemu_*.core")
        shutil.move(core, crash.core)


def small_crash(folder: Path) -> Crash:
    """Four threads of a small armhf program. It is no PIE, or gdb could not read QEMU's core."""
    crash = Crash(folder / "faults.core", folder / "faults", Path("/usr/arm-linux-gnueabihf"))
    if not crash.core.exists():
        folder.mkdir(exist_ok=True)
        compiler = "arm-linux-gnueabihf-gcc", "-O2", "-g", "-no-pie", "-pthread"
        run(*compiler, "-I", PROGRAMS, cores.SOURCE, "-o", crash.program)
        _crash_under_qemu(crash, "threads")
    return crash


def llvm_crash(folder: Path) -> Crash:
    """Most of its frames are in Debian's stripped libLLVM for armhf, a file of 116 MB."""
    sysroot = _armhf_sysroot(folder, "llvm-19")
    crash = Crash(folder / "llc.core", sysroot / "usr/lib/llvm-19/bin/llc", sysroot)
    if not crash.core.exists():
        (source := folder / "crash.ll").write_text(_NOT_FOR_ARM)
        _crash_under_qemu(crash, source, "-o", "/dev/null")
    return crash


def ffmpeg_sysroot(folder: Path) -> Path:
    """With the links that installing the packages would have made."""
    sysroot = _armhf_sysroot(folder, "ffmpeg")
    for name in ("blas", "lapack"):
        if not (link := sysroot / f"usr/lib/arm-linux-gnueabihf/lib{name}.so.3").exists():
            link.symlink_to(f"{name}/{link.name}")
    return sysroot


def _large_functions(debug_file: Path) -> list[range]:
    symbols = re.findall(r"^(\w+) (\w+) [Tt] ", run("nm", "-n", "-S", debug_file), re.M)
    spans = (range(int(at, 16), int(at, 16) + int(size, 16)) for at, size in symbols)
    return [span for span in dict.fromkeys(spans) if len(span) >= _LARGE_FUNCTION]


def _middle_call(program: Path, function: range) -> str:
    limits = f"--start-address={function.start}", f"--stop-address={function.stop}"
    calls = re.findall(r"^ *(\w+):.*\tcall", run("objdump", "-d", *limits, program), re.M)
    return f"0x{calls[len(calls) // 2]}"


def large_debug_file(folder: Path) -> DebugFile:
    """ceph-osd's 230 MB of compressed C++ DWARF, and calls that are spread over its code."""
    sysroot, addresses = folder / "sysroot", folder / "addresses.txt"
    if not addresses.exists():
        Archive(folder / "apt", "bookworm", "amd64").unpack(["ceph-osd", "ceph-osd-dbg"], sysroot)
    program = sysroot / "usr/bin/ceph-osd"
    build_id = run("readelf", "-n", program).split("Build ID:")[1].split()[0]
    path = sysroot / f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if not addresses.exists():
        functions = _large_functions(path)
        chosen = (
            functions[int((n + 0.5) / _ADDRESSES * len(functions))] for n in range(_ADDRESSES)
        )
        addresses.write_text("".join(f"{_middle_call(program, each)}\n" for each in chosen))
    return DebugFile(path, program, sysroot, addresses)
