"""What others say of the same stacks: perf, gdb, the kernel's copies and the files themselves."""

import json
import mmap
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.referee.elf import PF_X, PT_LOAD, Elf
from benchmarks.stitching import copy_offset

Spot = tuple[str, int]  # a file and an offset in it; or "" and an address
_SAMPLE = 9
_ENTRY_SIZE = 64
_NEW_THREAD = re.compile(rb"\x0f\x05.{0,16}\x31\xed.{0,24}\Z", re.S)  # syscall; xor ebp, ebp; call
_GO_ROOTS = re.compile(r"runtime\.(goexit|mstart|rt0_go|mcall)(\.abi0)?")
_GO_SWITCHES = re.compile(
    r"(runtime\.(systemstack|asmcgocall|morestack|nanotime1)|time\.now|gogo)(\.abi0)?"
)


def _kept(path: Path, command: list[str]) -> str:
    if not path.exists():
        path.write_bytes(subprocess.run(command, capture_output=True, cwd=path.parent).stdout)
    return path.read_text(errors="replace")


def perf_stacks(folder: Path) -> dict[tuple[int, int], list[Spot]]:
    """By tid and time."""
    command = "perf script --no-inline --ns --max-stack 2000 --fields tid,time,ip,dso"
    text = _kept(folder / "perf.txt", command.split())
    blocks = re.findall(r"^ *(\d+) +(\d+)\.(\d{9}):.*\n((?:\t.*\n)*)", text, re.MULTILINE)
    return {
        (int(tid), int(seconds + fraction)): [
            (path if is_file(path) else "", int(at, 16))
            for at, path in re.findall(r"(\w+) \((.*)\)", lines)
            if at != "f" * 16
        ]
        for tid, seconds, fraction, lines in blocks
    }


def gdb_stacks(core: Path, program: str) -> dict[int, list[Spot]]:
    """By tid."""
    settings = (
        "auto-load off",
        "debuginfod enabled off",
        "backtrace past-main",
        "backtrace past-entry",
    )
    command = ["gdb", "-nx", "-batch", *(f"-iex=set {setting}" for setting in settings)]
    command += ["-x", str(Path(__file__).with_name("in_gdb.py"))]
    text = _kept(core.with_suffix(".gdb"), [*command, shutil.which(program) or program, core.name])
    stacks = json.loads(text.partition("\nSTACKS ")[2] or "{}")
    return {int(tid): [(path, at) for path, at in stack] for tid, stack in stacks.items()}


def stack_copies(recording: Path) -> Iterator[tuple[tuple[int, int], bytes]]:
    """Each sample's tid and time, and as much of its stack as the kernel copied."""
    with recording.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        attribute, at, size = struct.unpack_from("24xQ8xQQ", data)
        fields, registers = struct.unpack_from("24xQ48xQ", data, attribute)
        end = at + size
        while at < end:
            kind, length = struct.unpack_from("I2xH", data, at)
            body, at = data[at + 8 : at + length], at + length
            if kind == _SAMPLE:
                start = copy_offset(body, fields, registers)
                room = struct.unpack_from("Q", body, start)[0]
                valid = room and struct.unpack_from("Q", body, start + 8 + room)[0]
                yield struct.unpack_from("12xIQ", body), body[start + 8 : start + 8 + valid]


def is_file(path: str | None) -> bool:
    return bool(path and re.match(r"/(?!/|tmp/perf-)", path))


@cache
def _is_elf(path: str) -> bool:
    return Path(path).is_file() and Path(path).read_bytes().startswith(b"\x7fELF")


@cache
def _elf(path: str) -> Elf:
    return Elf(Path(path).read_bytes())


def offset_of(path: str, address: int) -> int:
    loads = _elf(path).segments_of(PT_LOAD)
    load = next(s for s in loads if 0 <= address - s.address <= s.memory_size)
    return address - load.address + load.offset


def is_code(spot: Spot) -> bool:
    loads = _elf(spot[0]).segments_of(PT_LOAD) if _is_elf(spot[0]) else ()
    return any(s.flags & PF_X and 0 <= spot[1] - s.offset <= s.file_size for s in loads)


@cache
def _go_functions(path: str, names: re.Pattern[str]) -> list[range]:
    """From the symbols of the program as it was before any stripping."""
    named = Path(path).with_name("named")
    if Path(path).name != "work" or not named.exists():
        return []
    found = (f for f in _elf(str(named)).functions() if names.fullmatch(f.name))
    return [range(at := offset_of(path, f.address), at + f.size + 1) for f in found]


@cache
def is_root(spot: Spot) -> bool:
    """Whether a thread starts here: at a file's entry point, after `clone`, or as Go's do."""
    path, at = spot
    if not is_code(spot):
        return False
    data = _elf(path).data
    entry = int.from_bytes(data[24 : 24 + 4 * data[4]], "little")
    return (
        bool(entry and 0 <= at - offset_of(path, entry) < _ENTRY_SIZE)
        or bool(_NEW_THREAD.search(data[max(at - 48, 0) : at]))
        or any(at in function for function in _go_functions(path, _GO_ROOTS))
    )


def switches_stacks(spot: Spot) -> bool:
    """Whether Go's runtime has left the caller on another stack, which perf does not copy."""
    return any(spot[1] in function for function in _go_functions(spot[0], _GO_SWITCHES))
