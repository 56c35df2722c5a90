"""The mappings and files of a sampled process that is running on this machine."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from unspool.binary.elf import ElfFile, open_all, text
from unspool.errors import FormatError
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import VDSO, Locator
from unspool.modules.module import Module, is_file, is_memfd
from unspool.sources.maps import parse_maps
from unspool.sources.process import process_memory
from unspool.walk.mappings import Mapping, Mappings, remapped


def _file_key(mapping: Mapping) -> str:
    """Any number of memfds can have one name."""
    return f"{mapping.path} {mapping.start}" if is_memfd(mapping.path) else mapping.path


class Seen(NamedTuple):
    """What /proc has shown of a process so far."""

    comm: str | None
    mappings: Mappings
    modules: dict[str, Module]  # by `_file_key`

    def module_of(self, mapping: Mapping) -> Module | None:
        """None too if the mapping is of an image that lies after the file's own."""
        module, size = self.modules.get(_file_key(mapping)), mapping.end - mapping.start
        is_own = module and (mapping.path == VDSO or module.holds(mapping.offset, size))
        return module if is_own else None


NOTHING = Seen(None, (), {})


def _file_of(folder: Path, mapping: Mapping) -> ElfFile | None:
    """The very file that is mapped, though it is deleted or in a container."""
    start, end, _, path, _ = mapping
    if path == VDSO:
        with contextlib.suppress(OSError, FormatError):
            return ElfFile.from_bytes(VDSO, process_memory(folder)(start, end - start))
        return None
    links = [folder / f"map_files/{start:x}-{end:x}", folder / f"root{path}"]
    with contextlib.suppress(OSError):
        if str((folder / "exe").readlink()).removesuffix(" (deleted)") == path:
            links.insert(1, folder / "exe")
    found = next(open_all(links), None)
    with contextlib.suppress(OSError):  # a link goes when the process does
        if found and found.path and found.path.samefile(path):
            found.path = Path(path)
    return found


class Proc:
    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._modules: dict[tuple[str, str], Module] = {}

    def look(
        self, pid: int, pc: int, sp: int | None, path: str | None, before: Seen
    ) -> Seen | None:
        """None unless process `pid` can be the one that was sampled, not just one of that number.

        `path` is what the capture has at `pc`.
        """
        folder = Path(f"/proc/{pid}")
        try:
            listed = list(parse_maps(os.fsdecode((folder / "maps").read_bytes())))
            comm = text((folder / "comm").read_bytes()).removesuffix("\n")
        except OSError:
            return None
        code = [mapping for mapping, executable in listed if executable]
        running = next((m for m in code if m.start <= pc < m.end), None)
        if not running or path not in (None, running.path):
            return None
        if sp is not None and not any(m.start <= sp < m.end for m, _ in listed):
            return None
        mappings, modules = before.mappings, dict(before.modules)
        for mapping in set(code).difference(mappings):
            mappings = remapped(mappings, mapping, executable=True)
            is_named = is_file(mapping.path) or is_memfd(mapping.path)
            if is_named and (module := self._module(folder, mapping)):
                modules[_file_key(mapping)] = module
        return Seen(comm, mappings, modules)

    def _module(self, folder: Path, mapping: Mapping) -> Module | None:
        """Opened now, since the process may be gone by the time that a sample needs it."""
        if not (elf := _file_of(folder, mapping)) or not elf.arch:
            return None
        key = mapping.path, elf.identity
        if key not in self._modules:
            files = [elf.path] if elf.path else []
            module = Module(mapping.path, elf.build_id, elf.arch, self._locator, files)
            if not files or not module.binary:
                module.given(AnalysedBinary(elf, elf.arch))
            self._modules[key] = module
        return self._modules[key]
