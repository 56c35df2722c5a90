"""Source lines and inline frames from DWARF, through symbolic or else llvm-symbolizer."""

import json
import logging
import shutil
import weakref
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from unspool.binary.elf import SHT_DYNSYM, SHT_SYMTAB, ElfFile
from unspool.binary.image import Binary
from unspool.files import cache_path, store_in_cache

log = logging.getLogger(__name__)


class Source(NamedTuple):
    symbol: str | None
    file: str | None
    line: int | None


Lines = Callable[[int], list[Source]]  # innermost first: the real function is the last


def lines_of(binary: Binary) -> Lines:
    elf = binary.debug
    if not elf.has(".debug_info"):
        return _no_lines
    installed = find_spec("symbolic") is not None
    obstacle = _beyond_symbolic(elf) if installed else "the symbolic package is not installed"
    if obstacle:
        if elf.path and (program := shutil.which("llvm-symbolizer")):
            return _LlvmSymbolizer(program, elf.path)
        log.warning(
            "%s: lines and inline frames are incomplete, as %s; install llvm-symbolizer",
            *(elf.name, obstacle),
        )
    return _symbolic(elf) if installed else _no_lines


def _no_lines(address: int) -> list[Source]:
    return []


def _beyond_symbolic(elf: ElfFile) -> str | None:
    if elf.has(".gnu_debugaltlink"):
        return "dwz has moved part of its DWARF to another file"
    if elf.has(".debug_addr") and b".dwo\0" in elf.contents(elf.section(".debug_str")):
        return "it was built with -gsplit-dwarf"
    if any(section.executable and not section.address for section in elf.sections):
        return "its code is linked at address 0"
    return None


def _without_symbols(elf: ElfFile) -> bytes:
    """symbolic takes a Thumb symbol's odd value for an address, and loses lines to it."""
    data = bytearray(elf.read(0, elf.size))
    for section in elf.sections:
        if section.type in (SHT_SYMTAB, SHT_DYNSYM):
            data[section.offset : section.offset + section.size] = bytes(len(elf.contents(section)))
    return bytes(data)


def _symbolic(elf: ElfFile) -> Lines:
    from symbolic.debuginfo import Archive
    from symbolic.exceptions import SymbolicError
    from symbolic.symcache import SYMCACHE_LATEST_VERSION, SymCache

    path = cache_path(f"lines-1.{SYMCACHE_LATEST_VERSION}", elf.identity)
    try:
        index = SymCache.open(str(path))
    except SymbolicError:
        try:
            if elf.path and not (elf.arch and elf.arch.thumb_flag):
                archive = Archive.open(bytes(elf.path))
            else:
                archive = Archive.from_bytes(data := _without_symbols(elf))  # noqa: F841 (kept alive)
            index = next(archive.iter_objects()).make_symcache()
        except (SymbolicError, StopIteration) as error:
            cause = str(error).partition("\n")[0]
            log.warning("%s: no lines, as its DWARF cannot be read (%s)", elf.name, cause)
            return _no_lines
        store_in_cache(path, index.open_stream().read())
    base = elf.loads[0].address if elf.loads else 0

    def lookup(address: int) -> list[Source]:
        try:
            found = index.lookup(address - base) if address >= base else ()
        except (SymbolicError, UnicodeError):
            return []
        return [Source(at.symbol or None, at.full_path, at.line or None) for at in found]

    return lookup


class _LlvmSymbolizer:
    def __init__(self, program: str, path: Path) -> None:
        import subprocess

        command = [program, f"--obj={path.absolute()}", "--output-style=JSON", "--no-demangle"]
        pipe, self._path = subprocess.PIPE, path
        process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert process.stdin and process.stdout
        self._questions = process.stdin
        self._answers = open(process.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._stop = weakref.finalize(self, process.communicate)

    def __call__(self, address: int) -> list[Source]:
        if not self._stop.alive:
            return []
        try:
            self._questions.write(b"%#x\n" % address)
            answer = json.loads(self._answers.readline().decode(errors="replace"))
        except (OSError, ValueError):
            log.warning("%s: no more lines, as llvm-symbolizer has failed on it", self._path)
            self._stop()
            return []
        return [
            Source(at["FunctionName"] or None, at["FileName"] or None, at["Line"] or None)
            for at in answer.get("Symbol", ())
        ]
