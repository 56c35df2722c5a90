"""Putting binaries and their debug files where a user might have them."""

import io
from pathlib import Path

from elftools.elf.elffile import ELFFile

from .programs import Program
from .tools import binutil, output

NAMES = ["leaf", "middle", "root"]  # of the stack of chain.in_leaf


def moved(file: Path, to: Path) -> Path:
    to.parent.mkdir(parents=True, exist_ok=True)
    return file.rename(to)


def split_debug(program: Program, to: Path) -> Path:
    """Strips the program, and keeps what it loses in a debug file."""
    to.parent.mkdir(parents=True, exist_ok=True)
    output(binutil(program.row, "objcopy"), "--only-keep-debug", program.file, to)
    output(binutil(program.row, "strip"), program.file)
    return to


def by_build_id(program: Program) -> str:
    build_id = program.build_id.hex()
    return f".build-id/{build_id[:2]}/{build_id[2:]}"


def sstrip(file: Path, zeros_too: bool = False) -> None:
    """Leaves only what the loader reads, as the program of that name does.

    `zeros_too` is its -z, which OpenWrt gives: the file ends at its last byte that is not zero.
    """
    data = bytearray(file.read_bytes())
    elf = ELFFile(io.BytesIO(data))
    end = max(segment["p_offset"] + segment["p_filesz"] for segment in elf.iter_segments())
    word = elf.elfclass // 8
    table, counts = 24 + 2 * word, 34 + 3 * word  # e_shoff; e_shentsize, e_shnum and e_shstrndx
    data[table : table + word], data[counts : counts + 6] = bytes(word), bytes(6)
    if zeros_too:
        end = len(data[:end].rstrip(b"\0"))
        for n, segment in enumerate(elf.iter_segments()):
            segment.header.p_filesz = min(segment["p_filesz"], max(end - segment["p_offset"], 0))
            header = elf.structs.Elf_Phdr.build(segment.header)
            at = elf["e_phoff"] + n * len(header)
            data[at : at + len(header)] = header
    file.write_bytes(data[:end])
