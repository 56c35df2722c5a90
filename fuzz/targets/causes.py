"""The readers of causes, messages and locks, on real crashes.

An input's first byte chooses a dump. The rest takes the place of its first thread's registers, and
of each block of its memory that those readers look at.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from tests.support import build, deaths, faults
from unspool.diagnosis.threads import explained
from unspool.modules.locate import Locator
from unspool.outputs.threads import View
from unspool.profile.signature import signature
from unspool.sources.dump.opening import open_dump
from unspool.sources.target import Target
from unspool.sources.unwinding import Unwinding
from unspool.threads.space import Space
from unspool.threads.unwinder import Unwinder

_BLOCK, _LARGEST_READ = 64, 1024  # longer reads are searches, which would swamp the rest
_WAYS = (
    *("null_read", "wild_call", "overwritten_return", "handled_null", "assertion"),
    *("throws_second_base", "rethrows"),
)


class _Dump(NamedTuple):
    target: Target
    unwinder: Unwinder
    blocks: list[int]


def _crash_all(folder: Path) -> None:
    emulated = deaths.built("ppc64", folder, bare=True)
    for way in _WAYS:
        command = faults.qemu_command(emulated, way)
        deaths.died(command, emulated.sysroot, folder / f"{way}.dump")
    rust, go = deaths.built_rust(folder, "-O"), deaths.built_go(folder, "-ldflags=-s -w")
    for program, way in (rust, "expects"), (go, "wrapped"), (go, "unlocks"):
        deaths.died(["env", "GOTRACEBACK=crash", str(program), way], folder, folder / f"{way}.dump")
    locks = build("x86_64", folder / "locks", (deaths.PROGRAMS / "locks.c").read_text())
    for kind in "plain", "inherit":
        crashed = faults.ran_to_core([str(locks.file), "3", kind], folder)
        crashed.core.rename(folder / f"{kind}.dump")


def _explain(target: Target, unwinder: Unwinder) -> None:
    stacks = list(explained(Space(unwinder, target)))
    "".join(View(False, False, False).threads(target.arch, stacks, None)).encode()
    str(signature(stacks[0]))


@cache
def _dumps(shared: Path) -> list[_Dump]:
    if not (folder := shared / "crashes").exists():
        folder.mkdir()
        _crash_all(folder)
    return [_opened(path) for path in sorted(folder.glob("*.dump"))]


def _opened(path: Path) -> _Dump:
    locator = Locator([path.parent / "sysroot"] if path.stem in _WAYS else [])
    with patch("unspool.threads.unwinder.MAX_DEPTH", 1000):  # the sanitizer is slow to allocate
        unwinder = Unwinder(Unwinding(locator, lines=False))
    target, read = open_dump(path, locator), set[int]()

    def watched(address: int, size: int) -> bytes:
        if size <= _LARGEST_READ:
            read.update(range(address & -_BLOCK, address + size, _BLOCK))
        return target.memory(address, size)

    _explain(replace(target, memory=watched), unwinder)
    blocks = [block for block in sorted(read) if len(target.memory(block, _BLOCK)) == _BLOCK]
    return _Dump(target, unwinder, blocks)


def seeds(folder: Path) -> Iterator[bytes]:
    for number, (target, _, blocks) in enumerate(_dumps(folder)):
        arch = target.arch
        registers = (
            each.to_bytes(arch.word, arch.order) for each in target.threads[0].registers.values()
        )
        yield b"".join([bytes([number]), *registers, *(target.memory(at, _BLOCK) for at in blocks)])


def run(data: bytes, folder: Path) -> None:
    dumps = _dumps(folder)
    target, unwinder, blocks = dumps[sum(data[:1]) % len(dumps)]
    first, *others = target.threads
    end = 1 + len(first.registers) * target.arch.word
    registers = dict(zip(first.registers, target.arch.words(data[1:end]), strict=False))
    given = {block: data[end + n * _BLOCK :][:_BLOCK] for n, block in enumerate(blocks)}

    def memory(address: int, size: int) -> bytes:
        held = bytearray(target.memory(address, size))
        for block in (block for block in blocks if address - _BLOCK < block < address + len(held)):
            piece = given[block][max(address - block, 0) : address + len(held) - block]
            held[(at := max(block - address, 0)) : at + len(piece)] = piece
        return bytes(held)

    threads = [first._replace(registers=registers), *others]
    _explain(replace(target, threads=threads, memory=memory), unwinder)
