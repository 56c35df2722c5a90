"""From a kernel's report to the places of its pc and its link register.

The report names a file without its folder or its build-id, and tells where one of its segments
is mapped. So each file of that name is tried against all that the report shows of the build.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from unspool.arch.instruction import Flow
from unspool.binary.elf import ET_EXEC, open_all
from unspool.errors import UnspoolError
from unspool.logs.files import Candidate
from unspool.logs.places import Places, offset_of_code
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import Unsupported
from unspool.modules.module import Module
from unspool.rule import Location
from unspool.sources.log.kernel import Fault
from unspool.sources.maps import path_in_text
from unspool.walk.site import Site

_FEWEST_ADDRESS_BITS = 39  # of a process on AArch64; a signature lies above them
_ADVICE = "give the target's files with --sysroot, or the program with --exe"


class Located(NamedTuple):
    address: int  # at run time
    site: Site


class FaultSites(NamedTuple):
    pc: Located | None = None
    caller: Located | None = None


class _Placed(NamedTuple):
    """A file's code, at the addresses where it would have been."""

    module: Module
    addresses: range
    offset: int  # in the file, of the first of those

    def offset_of(self, address: int) -> int:
        return address - self.addresses.start + self.offset


def _placings(module: Module, binary: AnalysedBinary, fault: Fault) -> Iterator[_Placed]:
    """The ways in which the file can have been mapped as the report says.

    A mapping starts at the page where its segment does. With `-z separate-code`, or lld, that is
    not the file's first: code at 0x1540 with 4 KB pages gives `app[555555555000+1000]`.
    """
    mapping, is_fixed = fault.mapping, binary.elf.type == ET_EXEC
    if mapping and mapping.pc_offset is not None and fault.pc is not None:
        stated = mapping.pc_offset - (fault.pc - mapping.start)
        if fault.code:  # which proves more than the size, and holds for a mapping that was split
            yield _Placed(module, range(mapping.start, mapping.start + mapping.size), stated)
            return
    else:
        stated = None
    for segment in binary.code_segments:
        end = segment.address + segment.file_size
        if not mapping:
            if is_fixed:
                yield _Placed(module, range(segment.address, end), segment.offset)
            continue
        later = (load.address for load in binary.elf.loads if load.address >= end)
        following = min(later, default=None)
        for page in fault.kernel.page_sizes:
            skew = segment.address % page
            start, offset = segment.address - skew, segment.offset - skew
            ends = [end + -end % page]
            if following and not (is_fixed or offset):
                # musl maps a library whole and then its data, so the gap stays with the code.
                ends.append(following & -page)
            if (
                start + mapping.size in ends
                and not (offset % page or mapping.start % page)
                and (mapping.start == start or not is_fixed)
                and stated in (None, offset)
            ):
                yield _Placed(module, range(mapping.start, mapping.start + mapping.size), offset)


def _has_the_code(placed: _Placed, binary: AnalysedBinary, fault: Fault) -> bool:
    """Whether any of the `Code:` line is in the file's code, and all of that is the same."""
    compared = 0
    for distance, size, value in fault.code:
        address = (fault.pc or 0) + distance
        if address in placed.addresses:
            at = binary.code_address(placed.offset_of(address) & binary.arch.address_mask)
            if at is not None and len(ours := binary.read(at, size)) == size:
                if ours != value.to_bytes(size, binary.arch.isa.code_order):
                    return False
                compared += 1
    return compared > 0


def _shows_code_of(placed: _Placed, fault: Fault) -> bool:
    return bool(fault.code) and fault.pc_is_in_code and (fault.pc or 0) in placed.addresses


def _plain_link(fault: Fault, end: int) -> int | None:
    """Without a signature, if it is an address below `end`."""
    if fault.link is None or not fault.kernel.signs_pointers:
        return fault.link
    return fault.link & (1 << max((end - 1).bit_length(), _FEWEST_ADDRESS_BITS)) - 1


def _is_named_after(file: Path, name: str) -> bool:
    """As `app`, `app.debug` and `app-unstripped` are after `app`."""
    return bool(re.match(rf"{re.escape(path_in_text(name))}(?![^\W_])", file.name))


def _build(binary: AnalysedBinary) -> object:
    return (
        binary.elf.build_id
        or tuple(
            binary.read(section.address, section.size)
            for section in binary.elf.sections or ()
            if section.executable
        )
        or binary
    )


class Faults:
    def __init__(self, places: Places) -> None:
        self._places, self._files = places, places.files
        self._named, self._open = cache(self._modules_named), cache(self._opened)
        self._refused = set[str]()  # the names of files that are for a variant which we cannot read

    def sites_of(self, fault: Fault) -> FaultSites:
        """Warns if a file is missing or of another build."""
        if fault.pc is None:
            return FaultSites()
        placings = self._by_maps(fault) or self._by_name(fault)
        pc = self._locate(placings, fault.pc, interrupted=True) if fault.pc_is_in_code else None
        caller = self._link(placings, fault)
        if not caller and fault.link_mapping not in (None, fault.mapping):
            of_link = replace(
                fault, pc=fault.link, mapping=fault.link_mapping, failed_to_fetch=True
            )
            caller = self._link(self._by_maps(of_link) or self._by_name(of_link), fault)
        elif not caller and pc and fault.link is not None and fault.mapping:
            caller = self._link(self._program_at_fixed_addresses(fault), fault)
        return FaultSites(pc, caller if caller and _is_caller(caller, pc, fault) else None)

    def _locate(self, placings: list[_Placed], address: int, interrupted: bool) -> Located | None:
        for placed in placings:
            if address in placed.addresses and (binary := placed.module.binary):
                at = address & binary.arch.code_mask
                offset = placed.offset_of(at)
                site = self._places.site(placed.module, offset, interrupted, at != address)
                if site.place and offset_of_code(binary, site.place.address) is not None:
                    return Located(at, site)
        return None

    def _link(self, placings: list[_Placed], fault: Fault) -> Located | None:
        link = _plain_link(fault, max((placed.addresses.stop for placed in placings), default=0))
        return None if link is None else self._locate(placings, link, interrupted=False)

    def _by_maps(self, fault: Fault) -> list[_Placed]:
        """Those of --maps, if they are of this run."""
        maps, mapping = self._files.maps, fault.mapping
        if mapping and not any(
            (each.start, each.end) == (mapping.start, mapping.start + mapping.size) for each in maps
        ):
            return []
        wanted = [at for at in (fault.pc, fault.link) if at is not None]
        placings = [
            _Placed(self._files.module(each.path, None), range(each.start, each.end), each.offset)
            for each in maps
            if any(each.start <= at < each.end for at in wanted)
        ]
        return [placed for placed in placings if not self._refutation(placed, fault)]

    def _by_name(self, fault: Fault) -> list[_Placed]:
        mapping, exe = fault.mapping, self._files.exe
        name = mapping.name if mapping else fault.comm
        if not name or (not fault.pc_is_in_code and fault.link is None):
            return []
        if mapping:
            link = _plain_link(fault, mapping.start + mapping.size)
            if not any(at is not None and mapping.holds(at) for at in (fault.pc, link)):
                return []
        refuted: list[str] = []
        if exe and (program := self._open(Candidate(name, exe))):
            is_meant = _is_named_after(exe, name)
            found = self._fitting(program, fault, refuted if is_meant else [])
            if found and (is_meant or self._is_proved(found, fault)):
                return found
        fitting = (self._fitting(module, fault, refuted) for module in self._named(name))
        builds = {_build(b): found for found in fitting if found and (b := found[0].module.binary)}
        if len(builds) == 1:
            return next(iter(builds.values()))
        if not builds and name in self._refused:
            return []
        if builds:
            files = (found[0].module.binary for found in builds.values())
            first, second, *_ = (binary.elf.name for binary in files if binary)
            self._places.warn(f"{name} could be {first} or {second}; name the one with --exe")
        elif not mapping:
            if fault.pc_is_in_code and not self._files.maps:
                self._places.warn(
                    f"{name}: the kernel does not say where its code was; give --maps, or if it "
                    "is not position-independent, the same build with --exe"
                )
        elif refuted:
            self._places.warn(f"{name} does not match: {refuted[0]}; {_ADVICE}")
        else:
            advice = f"if it is {exe.name}, give that the same name" if exe else _ADVICE
            self._places.warn(f"{name} was not found; {advice}")
        return []

    def _program_at_fixed_addresses(self, fault: Fault) -> list[_Placed]:
        """For a caller in the program, when the pc is in a library."""
        exe = self._files.exe
        if not (exe and fault.comm and _is_named_after(exe, fault.comm)):
            return []
        program = self._open(Candidate(fault.comm, exe))
        if not (program and program.binary):
            return []
        return list(_placings(program, program.binary, replace(fault, mapping=None)))

    def _is_proved(self, placings: list[_Placed], fault: Fault) -> bool:
        """That a file of another name is the one that ran. A thread can have any name."""
        if any(_shows_code_of(placed, fault) for placed in placings):
            return True
        return not fault.mapping and bool(self._link(placings, fault))

    def _fitting(self, module: Module, fault: Fault, refuted: list[str]) -> list[_Placed]:
        """Nothing if the file cannot be the one that ran. `refuted` is told why."""
        binary, machine = module.binary, fault.kernel.machine
        assert binary
        if machine and not re.fullmatch(binary.arch.platform.kernels, machine):
            refuted.append(f"{binary.elf.name} is for {binary.arch.name}")
            return []
        placings = list(dict.fromkeys(_placings(module, binary, fault)))
        causes = [self._refutation(placed, fault) for placed in placings]
        fitting = [placed for placed, cause in zip(placings, causes, strict=True) if not cause]
        if not fitting or (fault.mapping and len(fitting) > 1):
            cause = next(filter(None, causes), "has no one segment that maps as the log says")
            refuted.append(f"{binary.elf.name} {cause}")
            return []
        return fitting

    def _refutation(self, placed: _Placed, fault: Fault) -> str | None:
        binary = placed.module.binary
        if binary and _shows_code_of(placed, fault):
            return None if _has_the_code(placed, binary, fault) else "has other code at the pc"
        link = self._link([placed], fault)
        if link and not link.site.can_be_returned_to():
            return "has no call where the log has a return address"
        return None

    def _modules_named(self, name: str) -> list[Module]:
        """The smallest first, so that of one build the copy that is not stripped counts."""
        found = {m.binary: m for m in map(self._open, self._files.named(name)) if m}
        return sorted(
            found.values(), key=lambda module: module.binary.elf.size if module.binary else 0
        )

    def _opened(self, candidate: Candidate) -> Module | None:
        locator = self._files.locator
        if (elf := next(open_all([candidate.file]), None)) and elf.unsupported:
            self._refused.add(candidate.path.rpartition("/")[2])
            self._places.warn(Unsupported(elf.name, elf.unsupported))
        elif elf:
            with contextlib.suppress(UnspoolError):  # as for a file of debug information alone
                binary = locator.open(candidate.file)
                return Module(candidate.path, None, binary.arch, locator).given(binary)
        return None


def _is_caller(link: Located, pc: Located | None, fault: Fault) -> bool:
    """The link register is stale once the function has made a call of its own."""
    if not link.site.can_be_returned_to():
        return False
    if not pc:  # in no code, after a call through a bad pointer
        call = link.site.call
        return not fault.pc_is_in_code and bool(call and call.target is None)
    binary, place = pc.site.binary, pc.site.place
    if not binary or not place or binary.arch.link is None:
        return False
    if binary.arch.isa.delay_slots and link.site.binary is binary:
        # A call has set the register before its delay slot faults.
        stopped = binary.decoder.at(place.address | bool(link.site.thumb))
        if stopped and stopped.flow is Flow.CALL and pc.address + stopped.size == link.address:
            return False
    homes = (rule.return_address for rule in binary.analysis.rules(place))
    return Location(binary.arch.link) in homes
