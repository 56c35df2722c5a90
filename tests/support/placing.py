"""Putting binaries and their debug files where a user might have them."""

from pathlib import Path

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
