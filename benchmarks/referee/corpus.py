"""The stored corpus: ARCH/CASE.json.xz for snapshots, files/HASH for binaries."""

import hashlib
import json
import lzma
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from .arches import ARCHES, Arch
from .symbols import Symbols, symbols_of

PAGE = 4096


class Module(NamedTuple):
    path: str
    digest: str
    bias: int


class Mapping(NamedTuple):
    start: int
    end: int
    flags: int  # PF_R, PF_W, PF_X
    path: str  # empty when anonymous
    offset: int


class Truth(NamedTuple):
    frames: list[int]  # the pc, then each caller, through the frame in main
    trampolines: list[int]  # positions in frames of signal trampolines' own frames


class Hop(NamedTuple):
    """How an activation came to an address: by its call, or by a jump with no frame of its own.

    Following `before` from an activation's latest hop gives its whole trail.
    """

    before: int | None  # position in Case.hops; None for the call
    source: int | None  # the jump's own address; None for the call
    target: int


class Record(NamedTuple):
    """A snapshot as stored: what changed since the one before, and the truth."""

    registers: list[tuple[int, int]]  # (position in Arch.registers, value)
    writes: list[tuple[int, int, str]]  # (start of a mapping, offset in it, hex bytes)
    truth: Truth
    trails: list[int] | None = None  # for each true frame, its latest hop in Case.hops


@dataclass
class Snapshot:
    number: int
    registers: dict[str, int]
    memory: dict[int, bytearray]  # by mapping start; overwritten by the next snapshot
    truth: Truth


@dataclass
class Case:
    arch: Arch
    name: str
    modules: list[Module]  # the program comes first
    mappings: list[Mapping]
    stack: int  # start of the stack's mapping
    auxv: list[int]
    records: list[Record]
    corpus: "Corpus"  # holds its binaries
    hops: list[Hop] | None = None  # None when the recording has no tail-call truth
    fingerprint: str | None = None  # of the source and recipe that it was recorded from
    _by_page: dict[int, Module | None] = field(default_factory=dict, init=False, compare=False)

    @property
    def program(self) -> str:
        return self.modules[0].path

    def as_json(self) -> bytes:
        keys = ("modules", "mappings", "stack", "auxv", "records", "hops", "fingerprint")
        return json.dumps({key: getattr(self, key) for key in keys}, separators=(",", ":")).encode()

    def mapping_at(self, address: int) -> Mapping | None:
        return next((m for m in self.mappings if m.start <= address < m.end), None)

    def module_at(self, address: int) -> Module | None:
        page = address // PAGE
        if page not in self._by_page:
            mapping = self.mapping_at(address)
            mapped = (m for m in self.modules if mapping and m.path == mapping.path)
            self._by_page[page] = next(mapped, None)
        return self._by_page[page]

    def symbols(self, module: Module) -> Symbols:
        """The module's functions as it was built, whatever the level."""
        return _symbols(self.corpus, module.digest)

    def trail(self, latest: int) -> list[int]:
        """The address at which an activation was entered, then the target of each hop."""
        targets: list[int] = []
        at: int | None = latest
        while self.hops and at is not None:
            at, _, target = self.hops[at]
            targets.append(target)
        return targets[::-1]

    def snapshots(self) -> Iterator[Snapshot]:
        """Replays the run. Use each snapshot before asking for the next."""
        sizes = {mapping.start: mapping.end - mapping.start for mapping in self.mappings}
        registers = dict.fromkeys(self.arch.registers, 0)
        memory: dict[int, bytearray] = {}
        for number, record in enumerate(self.records):
            for position, value in record.registers:
                registers[self.arch.registers[position]] = value
            for start, offset, text in record.writes:
                if start not in memory:
                    memory[start] = bytearray(sizes[start])
                memory[start][offset : offset + len(text) // 2] = bytes.fromhex(text)
            yield Snapshot(number, registers, memory, record.truth)


@dataclass(frozen=True)
class Corpus:
    """Several processes may write different cases at once: each file appears whole."""

    folder: Path

    def _case_path(self, arch: str, name: str) -> Path:
        return self.folder / arch / f"{name}.json.xz"

    def _file_path(self, digest: str) -> Path:
        return self.folder / "files" / digest

    def holds(self, arch: str, name: str) -> bool:
        return self._case_path(arch, name).exists()

    def load(self, arch: str, name: str) -> Case:
        return self.from_json(arch, name, lzma.decompress(self._case_path(arch, name).read_bytes()))

    def from_json(self, arch: str, name: str, text: bytes) -> Case:
        stored = json.loads(text)
        return Case(
            ARCHES[arch],
            name,
            [Module(*module) for module in stored["modules"]],
            [Mapping(*mapping) for mapping in stored["mappings"]],
            stored["stack"],
            stored["auxv"],
            [
                Record(registers, writes, Truth(*truth), *trails)
                for registers, writes, truth, *trails in stored["records"]
            ],
            self,
            [Hop(*hop) for hop in stored["hops"]] if stored.get("hops") else None,
            stored.get("fingerprint"),
        )

    def save(self, case: Case) -> None:
        _write(self._case_path(case.arch.name, case.name), lzma.compress(case.as_json(), preset=0))

    def file(self, digest: str) -> bytes:
        """We write it plain, which is quicker to read, but also read a corpus with HASH.xz."""
        path = self._file_path(digest)
        if path.exists():
            return path.read_bytes()
        return lzma.decompress(path.with_suffix(".xz").read_bytes())

    def add_file(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()[:16]
        if not self._file_path(digest).exists():
            _write(self._file_path(digest), data)
        return digest


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_bytes(data)
    partial.replace(path)


@lru_cache(maxsize=32)
def _symbols(corpus: Corpus, digest: str) -> Symbols:
    return symbols_of(corpus.file(digest))
