"""From what a log says of an address to a Site in a binary."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from unspool.arch import ARCHES
from unspool.binary.elf import ET_EXEC, open_all
from unspool.binary.image import Binary
from unspool.binary.symbols import dynamic_values
from unspool.modules.locate import Locator
from unspool.modules.module import Module, is_file
from unspool.rules.candidates import DEFAULT_METHODS
from unspool.sources.log.foreign import Label, Mention, ReportedFrame
from unspool.sources.log.printed import Address
from unspool.sources.maps import path_in_text
from unspool.sources.memory import PAGE
from unspool.walk.mappings import Mapping
from unspool.walk.site import Site

log = logging.getLogger(__name__)


def _site(module: Module, offset: int, interrupted: bool) -> Site:
    """A log does not say whether code is Thumb: its symbol does, or else the call before it."""
    arch, binary = module.arch, module.binary
    modes: Sequence[bool | None] = [None]
    if binary and arch.isa.thumb_flag:
        symbol = binary.symbols.at((binary.code_address(offset) or 0) - (not interrupted))
        if symbol and symbol.is_function:
            modes = [bool(symbol.pointer & 1)]
        elif not interrupted:
            modes = [True, False]
    sites = [Site(DEFAULT_METHODS, arch, module, offset, interrupted, mode) for mode in modes]
    return next((site for site in sites if site.call or site.trampoline), sites[0])


def _offset_of(binary: Binary, address: int) -> int | None:
    """In the file, of code or of the byte just after it."""
    sections = [section for section in binary.elf.sections if section.executable]
    for inside in (address, address - 1):
        is_code = not sections or any(section.holds(inside) for section in sections)
        if is_code and (segment := binary.segment_at(inside)) and segment.executable:
            return segment.offset + address - segment.address
    return None


def _exported(binary: Binary) -> dict[str, list[int]]:
    """The values that glibc counts from: with the Thumb bit, or of a function's descriptor."""
    return dynamic_values(binary.elf)


class Places:
    """`exe` is the program, and `maps` its executable mappings, if the user has given them."""

    def __init__(self, locator: Locator, exe: Path | None, maps: Sequence[Mapping]) -> None:
        self._locator, self._exe, self._maps = locator, exe, maps
        self._program = next(open_all([exe]), None) if exe else None
        self._modules: dict[tuple[str, str | None], Module] = {}
        self._paths: dict[str, str] = {}  # by the name of the file
        self._site, self._warned = cache(_site), set[str]()
        self._exported = cache(_exported)
        self._fit = Counter[Module]()  # the addresses that fit a file, less those that do not
        self.takes_bare_addresses = bool(exe or maps)

    @property
    def has_warned(self) -> bool:
        return bool(self._warned)

    def warn(self, problem: object) -> None:
        if (message := str(problem)) not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def files_for(self, path: str, build_id: str | None) -> list[Path]:
        """Those to try before the sysroot's."""
        if not self._exe or not self._program:
            return []
        name = path.rpartition("/")[2]
        if name == self._exe.name or (build_id and build_id == self._program.build_id):
            return [self._exe]
        is_library = name.endswith(".so") or ".so." in name or path.startswith("[")
        return [] if is_library or build_id else [self._exe]

    def _module(self, path: str, build_id: str | None) -> Module:
        if (path, build_id) not in self._modules:
            rooted = path_in_text(path)
            files = self.files_for(rooted, build_id)
            if path and not path.startswith(("/", "[")):  # from a working folder that we lack
                files, rooted = [*files, Path(rooted)], os.path.normpath(f"/{rooted}")
            own = (elf.arch for elf in open_all(files) if elf.arch)
            found = self._locator.arches_of(rooted, build_id) if is_file(rooted) else iter(())
            arch = next(own, None) or next(found, None)
            if not arch and is_file(rooted):  # so that a file of another build is named as such
                arch = next(self._locator.arches_of(rooted, None), None)
            module = Module(
                rooted, build_id, arch or next(iter(ARCHES.values())), self._locator, files
            )
            if not module.binary and module.problem:
                self.warn(module.problem)
            module.path = path
            self._modules[path, build_id] = module
        return self._modules[path, build_id]

    def of_printed(self, line: Address) -> Site | None:
        module = self._module(line.path, line.build_id)
        site = self._site(module, line.offset, line.interrupted)
        return site if site.place else None

    def of_mention(self, mention: Mention, after_signal: bool) -> Site | None:
        """`after_signal`: the line before may be a trampoline's, and so this an interrupted pc."""
        address = mention.address
        if mapping := next((m for m in self._maps if m.start <= address < m.end), None):
            module = self._module(mapping.path, None)
            offset: int | None = address - mapping.start + mapping.offset
        elif mention.path and mention.names_a_file:
            return self._in_named_file(mention, self._module(mention.path, None), after_signal)
        elif self._exe and not self._maps and not mention.path:
            module = self._module(str(self._exe), None)
            offset = _offset_of(module.binary, address) if module.binary else None
        else:
            return None
        if offset is None or not module.binary:
            return None
        offset &= module.arch.code_mask
        site = self._site(module, offset, interrupted=False)
        if not site.can_be_returned_to():
            site = self._site(module, offset, interrupted=True)
        if not site.place or not self._is_meant_as_code(mention, site):
            return None
        return site

    def _is_meant_as_code(self, mention: Mention, site: Site) -> bool:
        """Any number can fall in a program's code. "crc 0x1169" is no address, "pc 0x1169" is."""
        if mention.label is Label.DATA:
            return False
        if self._maps:  # which leave little to chance
            return True
        if mention.library and self._exe and mention.library != self._exe.name:
            return False
        if mention.label is Label.CODE or not site.interrupted:
            return True
        symbol = site.binary and site.place and site.binary.symbols.at(site.place.address)
        return bool(symbol and symbol.start == site.address())  # a pointer to a function

    def of_reported(self, frame: ReportedFrame, after_signal: bool) -> Site | None:
        """The return address just after the frame's address, or else that as an interrupted pc."""
        module = self._module(self._whole_path(frame), frame.build_id)
        if not (binary := module.binary):
            return None
        offset = _offset_of(binary, frame.module_address & module.arch.code_mask)
        if offset is not None:
            step = binary.arch.isa.alignment
            for size in (1,) if step == 1 else (2, 4):
                site = self._site(module, offset + size, interrupted=False)
                if not (offset + size) % step and site.can_be_returned_to():
                    self._fit[module] += 1
                    return site if frame.build_id or self._fit[module] > 0 else None
        elif self._fit[module] > 0:
            return None  # a sanitizer's walk by frame pointer often ends at a pointer to data
        if frame.is_caller and not (frame.build_id or after_signal):
            self._misfit(module, binary)
            return None
        if offset is None or (self._fit[module] < 0 and not frame.build_id):
            return None
        # Nothing can check a pc, and the log may be of another program than --exe.
        ours, theirs = Path(binary.elf.name).name, Path(frame.path).name
        if frame.build_id or self._fit[module] or theirs in ours or self._exe != binary.elf.path:
            return self._site(module, offset, interrupted=True)
        self.warn(f"{frame.path}: a pc is left unnamed; if that is {ours}, give it the same name")
        return None

    def _whole_path(self, frame: ReportedFrame) -> str:
        """ThreadSanitizer prints a file's name alone."""
        name = frame.path
        if "/" in name or name.startswith("["):
            return name
        if name not in self._paths:
            known = chain((m.path for m in self._maps), (path for path, _ in self._modules))
            binaries = (module.binary for module in self._modules.values())
            others = chain([self._program], (binary.elf for binary in binaries if binary))
            arch = next((elf.arch for elf in others if elf), None)
            found = chain(known, self._locator.installed(name, frame.build_id, arch))
            self._paths[name] = next((path for path in found if path.endswith(f"/{name}")), name)
        return self._paths[name]

    def _in_named_file(self, mention: Mention, module: Module, after_signal: bool) -> Site | None:
        """With no build-id, only the lack of a call tells that the file is of another build."""
        if not (binary := module.binary):
            return None
        address = self._file_address(binary, mention)
        if address is not None and (offset := _offset_of(binary, address)) is not None:
            site = self._site(module, offset, interrupted=False)
            if site.can_be_returned_to():
                self._fit[module] += 1
                return site if self._fit[module] > 0 else None
            if after_signal and self._fit[module] >= 0:
                return self._site(module, offset, interrupted=True)
        self._misfit(module, binary)
        return None

    def _misfit(self, module: Module, binary: Binary) -> None:
        self._fit[module] -= 1
        self.warn(
            f"{module.path} does not match: {binary.elf.name} has no call where the log has a "
            "return address; give the target's files with --sysroot, or the program with --exe"
        )

    def _file_address(self, binary: Binary, mention: Mention) -> int | None:
        """None if the file cannot be the one that was loaded, at a multiple of the page size."""
        if mention.offset is None:
            return mention.address if binary.elf.type == ET_EXEC else None
        bases = self._exported(binary).get(mention.symbol, []) if mention.symbol else [0]
        options = (base + mention.offset for base in bases)
        return next(
            (address for address in options if not (mention.address - address) % PAGE), None
        )
