"""From what a log says of an address to a Site in a binary."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from unspool.binary.elf import ET_EXEC
from unspool.binary.image import Binary
from unspool.binary.symbols import dynamic_values
from unspool.logs.files import Files
from unspool.modules.module import Module, is_generated
from unspool.rules.candidates import DEFAULT_METHODS
from unspool.sources.log.foreign import Label, Mention
from unspool.sources.log.printed import Address
from unspool.sources.log.reported import ReportedFrame
from unspool.sources.memory import PAGE
from unspool.threads.unwinder import Unwinder
from unspool.walk.mappings import Mapping
from unspool.walk.site import Site


def _site(module: Module, offset: int, interrupted: bool, is_odd: bool = False) -> Site:
    """Unless its address `is_odd`, a log does not say whether code is Thumb or MIPS16.

    Its symbol does, or else the call before it.
    """
    arch, binary = module.arch, module.binary
    modes: Sequence[bool | None] = [None]
    if is_odd and arch.isa.thumb_flag:
        modes = [True]
    elif binary and arch.isa.thumb_flag:
        symbol = binary.symbols.at((binary.code_address(offset) or 0) - (not interrupted))
        if symbol and symbol.is_function:
            modes = [bool(symbol.pointer & 1)]
        elif not interrupted:
            modes = [True, False]
    sites = [Site(DEFAULT_METHODS, arch, module, offset, interrupted, mode) for mode in modes]
    return next((site for site in sites if site.call or site.trampoline), sites[0])


def offset_of_code(binary: Binary, address: int) -> int | None:
    """In the file, of code or of the byte just after it."""
    sections = [section for section in binary.elf.sections if section.executable]
    for inside in (address, address - 1):
        is_code = not sections or any(section.holds(inside) for section in sections)
        if is_code and (segment := binary.segment_at(inside)) and segment.executable:
            return segment.offset + address - segment.address
    return None


def _starts_elsewhere(binary: Binary, frame: ReportedFrame) -> bool:
    """Android's `(parse+12)` tells where the function starts, give or take the Thumb bit."""
    offset, symbol = frame.said.function_offset, binary.symbols.at(frame.module_address)
    if offset is None or not symbol or not symbol.sized:
        return False
    return abs(frame.module_address - offset - symbol.start) > 1


def _exported(binary: Binary) -> dict[str, list[int]]:
    """The values that glibc counts from: with the Thumb bit, or of a function's descriptor."""
    return dynamic_values(binary.elf)


class Places:
    """`exe` is the program, and `maps` its executable mappings, if the user has given them."""

    def __init__(self, unwinder: Unwinder, exe: Path | None, maps: Sequence[Mapping]) -> None:
        self.unwinder, self._exe, self._maps = unwinder, exe, maps
        self.files = Files(unwinder.locator, exe, maps, self.warn)
        self.site, self._exported = cache(_site), cache(_exported)
        self._fit = Counter[Module]()  # the addresses that fit a file, less those that do not
        self.takes_bare_addresses, self.has_warned = bool(exe or maps), False

    def warn(self, problem: object) -> None:
        self.has_warned = True
        self.unwinder.warn_once(str(problem))

    def of_printed(self, line: Address) -> Site | None:
        module = self.files.module(line.path, line.build_id)
        site = self.site(module, line.offset, line.interrupted)
        return site if site.place else None

    def of_mention(self, mention: Mention, after_signal: bool) -> Site | None:
        """`after_signal`: the line before may be a trampoline's, and so this an interrupted pc."""
        address = mention.address
        if mapping := next((m for m in self._maps if m.start <= address < m.end), None):
            module = self.files.module(mapping.path, None)
            offset: int | None = address - mapping.start + mapping.offset
        elif mention.path and mention.names_a_file:
            return self._in_named_file(mention, self.files.module(mention.path, None), after_signal)
        elif self._exe and not self._maps and not mention.path:
            module = self.files.module(str(self._exe), None)
            offset = offset_of_code(module.binary, address) if module.binary else None
        else:
            return None
        if offset is None or not module.binary:
            return None
        offset &= module.arch.code_mask
        site = self.site(module, offset, interrupted=False)
        if not site.can_be_returned_to():
            site = self.site(module, offset, interrupted=True)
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
        if not frame.path or is_generated(frame.path):
            return None
        path = self.files.whole_path(frame.path, frame.build_id)
        module = self.files.module(path, frame.build_id, frame.image_offset)
        if not (binary := module.binary):
            return None
        if not frame.build_id and _starts_elsewhere(binary, frame):
            self._misfit(module, binary, "has no function where the log has one start")
            return None
        offset = offset_of_code(binary, frame.module_address & module.arch.code_mask)
        if offset is not None:
            step = binary.arch.isa.alignment
            sizes = (1,) if step == 1 else (8, 2, 4) if binary.arch.isa.delay_slots else (2, 4)
            for size in () if frame.is_pc else sizes:
                site = self.site(module, offset + size, interrupted=False)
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
        theirs = theirs.rpartition("!")[2]
        if frame.build_id or self._fit[module] or theirs in ours or self._exe != binary.elf.path:
            return self.site(module, offset, interrupted=True)
        self.warn(f"{frame.path}: a pc is left unnamed; if that is {ours}, give it the same name")
        return None

    def _in_named_file(self, mention: Mention, module: Module, after_signal: bool) -> Site | None:
        """With no build-id, only the lack of a call tells that the file is of another build."""
        if not (binary := module.binary):
            return None
        address = self._file_address(binary, mention)
        if address is not None and (offset := offset_of_code(binary, address)) is not None:
            site = self.site(module, offset, interrupted=False)
            if site.can_be_returned_to():
                self._fit[module] += 1
                return site if self._fit[module] > 0 else None
            if after_signal and self._fit[module] >= 0:
                return self.site(module, offset, interrupted=True)
        self._misfit(module, binary)
        return None

    def _misfit(
        self,
        module: Module,
        binary: Binary,
        cause: str = "has no call where the log has a return address",
    ) -> None:
        self._fit[module] -= 1
        self.warn(
            f"{module.path} does not match: {binary.elf.name} {cause}; "
            "give the target's files with --sysroot, or the program with --exe"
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
