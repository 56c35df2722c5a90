"""For targets whose input is a part of a binary: a byte that picks the file, then that part."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fuzz.reading import locator
from tests.support import STACK, Program
from unspool.binary.elf import ElfFile
from unspool.frames import Method
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.module import Module
from unspool.sources.loader import code_mappings
from unspool.walk.naming import Namer
from unspool.walk.space import AddressSpace
from unspool.walk.walker import Walker

_DEPTH, _STACK_WORDS = 4, 64


def seed(number: int, program: Program, first: str, last: str) -> bytes:
    """The part runs from one section through another."""
    head, tail = map(program.elf.get_section_by_name, (first, last))
    start, end = head["sh_offset"], tail["sh_offset"] + tail["sh_size"]
    data = program.file.read_bytes()
    (program.sysroot / f"{number}-{start}-{end}.whole").write_bytes(data)
    return bytes([number]) + data[start:end]


@cache
def _files(folder: Path) -> list[tuple[int, int, int, bytes]]:
    paths = (folder / "sysroot").glob("*.whole")
    return sorted((*map(int, path.stem.split("-")), path.read_bytes()) for path in paths)


def patched(data: bytes, folder: Path) -> AnalysedBinary:
    files = _files(folder)
    _, start, end, whole = files[sum(data[:1]) % len(files)]
    part = data[1:].ljust(end - start, b"\0")[: end - start]
    elf = ElfFile.from_bytes("input", whole[:start] + part + whole[end:])
    return AnalysedBinary(elf, elf.arch)


def walk_from(binary: AnalysedBinary, pcs: Iterable[int], folder: Path, *methods: Method) -> None:
    """Each register points at the stack, and that holds the `pcs`."""
    arch, pcs = binary.arch, list(pcs)
    module = Module("/input", None, arch, locator(folder)).given(binary)
    mappings = tuple(code_mappings(binary.elf, 0, module.path, None))
    space = AddressSpace(arch, mappings, lambda *_: module)
    walker = Walker(methods, _DEPTH)
    namer = Namer(walker, None, lines=False)
    stack = b"".join(
        pc.to_bytes(arch.word, arch.order) for pc in (pcs * _STACK_WORDS)[:_STACK_WORDS]
    )

    def read(address: int, size: int) -> bytes:
        return stack[address - STACK :][:size] if address >= STACK else b""

    for pc in pcs:
        registers = dict.fromkeys(range(len(arch.isa.registers)), STACK) | dict.fromkeys(
            arch.links, pc
        )
        registers[arch.pc] = pc & arch.code_mask
        for step in walker.walk_thread(space, registers, read, False, _DEPTH, False)[0]:
            if Method.CODE in methods:  # which also finds function starts and tail calls
                namer.frames(step)
