"""Finding the other files that hold parts of a binary's DWARF: dwz's, a .dwp, and .dwo files.

The names that lead to them are those of the build machine or the target. So each is also looked
for beside the debug file and the binary, and wherever debug files are.
"""

import contextlib
import logging
import os
import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from unspool.binary.elf import ElfFile, open_all
from unspool.binary.image import Binary
from unspool.symbolize.dwarf import At
from unspool.symbolize.entries import Entry, Unit
from unspool.symbolize.units import DAMAGED, Dwarf

log = logging.getLogger(__name__)

# The sections that a column of a .dwp's index can stand for, in both of its versions.
_COLUMNS = {1: ".debug_info", 3: ".debug_abbrev", 6: ".debug_str_offsets", 8: ".debug_rnglists"}
_INDEX_HEADER = 16


class Link(NamedTuple):
    """To the file that dwz has made of what several debug files have in common."""

    name: str
    checksum: bytes  # in GNU's form, the file's build-id


def dwz_link(elf: ElfFile) -> Link | None:
    if elf.has(".gnu_debugaltlink"):
        name, _, checksum = elf.contents(elf.section(".gnu_debugaltlink")).partition(b"\0")
    elif elf.has(".debug_sup"):  # a version, a flag, the name, and the checksum after its length
        name, _, checksum = elf.contents(elf.section(".debug_sup"))[3:].partition(b"\0")
        checksum = checksum[1:]
    else:
        return None
    return Link(os.fsdecode(name), checksum)


def _folders(binary: Binary) -> list[Path]:
    """A debug file under .build-id is often a symbolic link, and then both folders count."""
    paths = [path for path in (binary.debug.path, binary.elf.path) if path]
    return list(dict.fromkeys(each.parent for path in paths for each in (path.resolve(), path)))


def shared_by_dwz(binary: Binary, link: Link) -> ElfFile | None:
    """An absolute name is the target's, so any folder above the debug file may be its root."""
    folders, name = _folders(binary), PurePosixPath(link.name).name
    above = [top for folder in folders[:1] for top in (folder, *folder.parents)]
    places = [folder / link.name.lstrip("/") for folder in (*above, *folders)]
    places += [folder / each for folder in (*folders, *above) for each in (name, f".dwz/{name}")]
    for found in chain(open_all(places), binary.find_related(link.name, link.checksum.hex())):
        if found.build_id == link.checksum.hex() or dwz_link(found) == Link("", link.checksum):
            return found
    return None


def packages(binary: Binary) -> Iterator[ElfFile]:
    """The .dwp files that may be its own. One is named after the binary or after its debug file."""
    names = [path.name for path in (binary.debug.path, binary.elf.path) if path]
    names += [PurePosixPath(binary.path).name, *(os.path.splitext(name)[0] for name in names[:1])]  # noqa: PTH122
    names = [f"{name}.dwp" for name in dict.fromkeys(names)]
    yield from open_all(folder / name for folder in _folders(binary) for name in names)
    for name in (f"{binary.path}.dwp", *names):
        yield from binary.find_related(name, None)


class _Package:
    """A .dwp, whose index (DWARF 5, section 7.3.5) says where each unit's parts lie."""

    def __init__(self, elf: ElfFile) -> None:
        self._file = Dwarf.of(elf, suffix=".dwo")
        self._starts: dict[int, dict[str, int]] = {}  # by the unit's id
        index = elf.contents(elf.section(".debug_cu_index"))
        with contextlib.suppress(struct.error):
            columns, _, slots = elf.layout("4xIII").unpack_from(index)
            rows_at, table_at = _INDEX_HEADER + 8 * slots, _INDEX_HEADER + 12 * slots
            ids, rows = elf.rows("Q", index[_INDEX_HEADER:rows_at]), elf.rows("I", index[rows_at:])
            line = elf.layout(f"{min(columns, 16)}I")
            kinds = line.unpack_from(index, table_at)
            for (split_id,), (row,) in zip(ids, rows, strict=False):
                if row:
                    starts = zip(
                        kinds, line.unpack_from(index, table_at + row * line.size), strict=True
                    )
                    self._starts[split_id] = {_COLUMNS[k]: at for k, at in starts if k in _COLUMNS}

    def unit_of(self, skeleton: Unit) -> Unit | None:
        if not (starts := self._starts.get(skeleton.split_id or 0)):
            return None
        whole = self._file.sections
        own = Dwarf(lambda name: whole[name].part(starts[name]) if name in starts else whole[name])
        return Unit(own, 0, skeleton)


def is_skeleton(root: Entry) -> bool:
    """Whether -gsplit-dwarf has moved the rest of its unit to another file."""
    return root.unit.split_id is not None


class SplitUnits:
    """Finds the unit for which -gsplit-dwarf has left a skeleton. Its id tells the build."""

    def __init__(self, binary: Binary) -> None:
        self._binary, self._has_warned = binary, False

    def __call__(self, skeleton: Unit) -> Unit | None:
        name = skeleton.root.string(At.DWO_NAME, At.GNU_DWO_NAME) or ""
        for package in self._packages:
            with contextlib.suppress(*DAMAGED):
                if unit := package.unit_of(skeleton):
                    return unit
        for elf in self._files(name, skeleton.root.string(At.COMP_DIR) or ""):
            with contextlib.suppress(*DAMAGED):
                file = Dwarf.of(elf, suffix=".dwo")
                for offset in file.unit_offsets():
                    if (unit := Unit(file, offset, skeleton)).split_id == skeleton.split_id:
                        return unit
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: inline frames are incomplete without %s; put this build's .dwo files or its "
                ".dwp beside that file, or give their folder with --debug-dir",
                self._binary.debug.name,
                name,
            )
        return None

    @cached_property
    def _packages(self) -> list[_Package]:
        return [_Package(elf) for elf in {e.path: e for e in packages(self._binary)}.values()]

    def _files(self, name: str, built_in: str) -> Iterator[ElfFile]:
        """A build tree that has moved keeps the last parts of the path."""
        path = PurePosixPath(built_in, name)
        tails = [path.parts[n:] for n in range(path.is_absolute(), len(path.parts))]
        beside = (folder.joinpath(*tail) for folder in _folders(self._binary) for tail in tails)
        yield from open_all([Path(path), *beside])
        yield from self._binary.find_related(str(path), None)


def companions(binary: Binary) -> dict[str, ElfFile]:
    """The other parts of its DWARF, by the names under which they are found beside the first.

    ".dwp" stands for that suffix on the first one's name.
    """
    elf, found = binary.debug, {}
    if (link := dwz_link(elf)) and (shared := shared_by_dwz(binary, link)):
        found[PurePosixPath(link.name).name] = shared
    if elf.has(".debug_addr") and any(map(is_skeleton, Dwarf.of(elf).roots(but=set()))):
        if package := next(packages(binary), None):
            found[".dwp"] = package
        else:
            log.warning("%s: its .dwo files are left out; join them with llvm-dwp first", elf.name)
    return found
