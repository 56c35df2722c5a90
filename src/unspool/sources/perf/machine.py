"""The machine that made a recording: its processes' architectures, its vDSO and its kernel."""

import contextlib
import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from unspool.arch import ARCHES, Arch
from unspool.binary.elf import ElfFile
from unspool.errors import FormatError
from unspool.frames import Frame, Kind, Method
from unspool.memo import Memo
from unspool.modules.build_id_cache import BY_DIGEST
from unspool.modules.host import host_kernel_build_id, host_vdso
from unspool.modules.locate import VDSO, Locator
from unspool.modules.module import is_file
from unspool.sources.perf.header import Header
from unspool.sources.perf.vdso import cached_vdso
from unspool.symbolize.demangle import function_name, function_suffix
from unspool.symbolize.kernel import Kallsyms
from unspool.walk.mappings import Mapping, Mappings, remapped

KERNEL = "[kernel.kallsyms]"
KALLSYMS = "/proc/kallsyms"
_WORD_OF_ABI = {1: 4, 2: 8}
_MOST_VDSOS = 16  # a kernel has one for each kind of process


class Machine:
    def __init__(self, header: Header, locator: Locator, kallsyms: Path | None) -> None:
        self._header, self._locator, self._kallsyms_path = header, locator, kallsyms
        self._kernel_mappings: Mappings = ()
        self._anchor: tuple[str, int] | None = None
        self._choices: dict[tuple[str, str | None, tuple[Arch, ...]], Arch | None] = {}
        self._cached_vdsos = Memo[Arch, str | None](
            lambda arch: cached_vdso(locator.sysroots, arch, header.release)
        )
        self.reads_ahead = self.lacks_kernel_names = False
        self.kallsyms_used: Path | None = None
        self.find_kallsyms: Callable[[], Path | None] = self._kept_or_own_kallsyms

    @cached_property
    def _arches(self) -> list[Arch]:
        """Those that a process can have, the kernel's own first."""
        header = self._header
        found = [
            arch
            for arch in ARCHES.values()
            if arch.prefix == header.prefix and re.fullmatch(arch.platform.kernels, header.machine)
        ]
        if header.machine and not found:
            raise FormatError(f"it was made on {header.machine}, which unspool does not know")
        found = found or [arch for arch in ARCHES.values() if arch.prefix == header.prefix]
        return sorted(found, key=lambda arch: -arch.word)

    def arch_of(self, mappings: Mappings, abi: int, register_mask: int) -> Arch:
        """What the recording leaves open, the mapped files decide."""
        options, word = self._arches, _WORD_OF_ABI.get(abi)
        if mappings and mappings[-1].end > 1 << 32:
            options = [arch for arch in options if arch.word == 8 or word == 4] or options
        if word:
            options = [
                a for a in options if a.word == word or a.platform.perf_abi_is_fixed
            ] or options
        if not self._header.machine:
            options = [
                arch for arch in options if register_mask in arch.platform.perf_masks
            ] or options
        if all(arch.runs_with(options[0]) for arch in options):
            return options[0]
        for mapping in mappings:
            if is_file(mapping.path) and mapping.path != VDSO:
                build_id = mapping.build_id or self._header.build_ids.get(mapping.path)
                if found := self._arch_of_file(mapping.path, build_id, tuple(options)):
                    return found
        return options[0]

    def _arch_of_file(
        self, path: str, build_id: str | None, among: tuple[Arch, ...]
    ) -> Arch | None:
        key = path, build_id, among
        if key not in self._choices:
            found = self._locator.arches_of(path, build_id)
            matches = (arch for file in found for arch in among if arch.runs_with(file))
            self._choices[key] = next(matches, None)
        return self._choices[key]

    def build_id_of(self, path: str, arch: Arch) -> str | None:
        build_ids = self._header.build_ids
        if path != VDSO:
            return build_ids.get(path)
        if arch.word < self._arches[0].word and self._header.machine:
            return build_ids.get("[vdso32]")  # under [vdso], perf lists the 64-bit one
        if VDSO not in build_ids and self._is_this_machine and (vdso := host_vdso()):
            return vdso.build_id
        return build_ids.get(VDSO) or self._cached_vdsos[arch]

    @cached_property
    def _is_this_machine(self) -> bool:
        """Whether it runs the kernel that was recorded."""
        header, host = self._header, os.uname()
        if build_id := header.build_ids.get(KERNEL):
            return build_id == host_kernel_build_id()
        recorded = header.hostname, header.release, header.machine
        return recorded == (host.nodename, host.release, host.machine)

    def map_kernel(self, mapping: Mapping) -> None:
        if mapping.path.startswith(KERNEL):  # followed by the symbol whose address `offset` is
            if (symbol := mapping.path.removeprefix(KERNEL)) and mapping.offset:
                self._anchor = symbol, mapping.offset
            mapping = mapping._replace(path=KERNEL)
        if mapping.build_id:  # with --buildid-mmap, perf writes no table of them
            self._header.build_ids.setdefault(mapping.path, mapping.build_id)
        self._kernel_mappings = remapped(self._kernel_mappings, mapping, executable=True)
        if mapping.path == KERNEL and self.reads_ahead and self._kallsyms:
            self._kallsyms.read_ahead()

    def _kept_or_own_kallsyms(self) -> Path | None:
        """`record` keeps a board's by their digest."""
        digest = self._header.build_ids.get(KALLSYMS + BY_DIGEST)
        kept = filter(os.path.isfile, self._locator.kept(KALLSYMS, digest))
        return next(kept, Path(KALLSYMS) if self._is_this_machine else None)

    def add_vdso(self, image: bytes) -> None:
        """One that the recording holds."""
        if len(self._locator.recorded_vdsos) < _MOST_VDSOS:
            with contextlib.suppress(FormatError):
                self._locator.recorded_vdsos.append(ElfFile.from_bytes("the recorded vDSO", image))

    @cached_property
    def _kallsyms(self) -> Kallsyms | None:
        path = self._kallsyms_path or self.find_kallsyms()
        return Kallsyms(path, self._anchor) if path else None

    def kernel_frame(self, address: int, method: Method, interrupted: bool) -> Frame:
        lookup = address - (not interrupted)
        mapped = (m.path for m in self._kernel_mappings if m.start <= lookup < m.end)
        module = next(mapped, None if self._kernel_mappings else KERNEL)
        build_id = self._header.build_ids.get(module or "")
        names, name, offset, suffix = self._kallsyms, None, None, None
        self.lacks_kernel_names, self.kallsyms_used = not names, names.path if names else None
        moves = module in (KERNEL, None)
        # ARM's system calls return to the start of ret_fast_syscall, which follows no function.
        if found := names and (names.at(lookup, moves) or names.at(address, moves)):
            symbol, start = found
            name, offset, suffix = function_name(symbol), address - start, function_suffix(symbol)
        return Frame(
            address,
            Kind.KERNEL,
            method,
            name,
            offset,
            module=module,
            build_id=build_id,
            function_suffix=suffix,
        )
