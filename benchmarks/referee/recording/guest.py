"""A workload stopped at a function under qemu-user: its modules, memory map and memory."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from shutil import which

from ..arches import Arch
from ..corpus import PAGE, Mapping
from ..elf import PF_R, PF_W, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, Elf
from .gdbstub import Stub
from .toolchain import TARGETS

_AT_PHDR, _AT_ENTRY, _AT_EXECFN, _DT_DEBUG = 3, 9, 31, 21
_DT_MIPS_RLD_MAP, _DT_MIPS_RLD_MAP_REL = 0x70000016, 0x70000035
_STACK_SIZE = 18 * PAGE
_LINK_MAP_SIZE = 1280


def _down(address: int) -> int:
    return address & -PAGE


def _up(address: int) -> int:
    return _down(address + PAGE - 1)


def _file_mappings(path: str, elf: Elf, bias: int) -> Iterator[Mapping]:
    """A module's lines of /proc/PID/maps once RELRO is in force."""
    relro = max((s.address + s.memory_size for s in elf.segments_of(PT_GNU_RELRO)), default=0)
    for load in elf.segments_of(PT_LOAD):
        start, offset = _down(load.address), _down(load.offset)
        end = _up(load.address + load.file_size) if load.file_size else start
        if load.flags & PF_W and start < (split := min(_down(relro), end)):
            yield Mapping(bias + start, bias + split, PF_R, path, offset)
            start, offset = split, offset + split - start
        if start < end:
            yield Mapping(bias + start, bias + end, load.flags, path, offset)
        if end < (bss := _up(load.address + load.memory_size)):
            yield Mapping(bias + end, bias + bss, load.flags, "", 0)


class Guest:
    def __init__(
        self, arch: Arch, stub: Stub, pid: int, sysroot: Path, program: str, start: str
    ) -> None:
        self.arch, self.stub = arch, stub
        self.auxv = self._initial_auxv()
        tags = dict(zip(self.auxv[::2], self.auxv[1::2], strict=True))
        elf = Elf((sysroot / program[1:]).read_bytes())
        first = elf.segments_of(PT_LOAD)[0].address
        bias = tags[_AT_PHDR] - elf.phoff - first
        self.functions = {f.name: bias + f.address for f in elf.functions()}
        stub.run_to({self.functions.get(start, tags[_AT_ENTRY] & arch.code_mask)})

        lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
        host = next(int(line.split("-")[0], 16) for line in lines if line.endswith(program))
        self._base = host - (bias + first)
        self.memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)

        top = _up(tags[_AT_EXECFN])
        self.stack = Mapping(top - _STACK_SIZE, top, PF_R | PF_W, "", 0)
        self.modules = {program: (elf, bias)}
        loader_pages = self._load_libraries(elf, bias, sysroot)
        if start not in self.functions:
            modules = self.modules.values()
            found = {at + f.address for m, at in modules for f in m.functions() if f.name == start}
            stub.run_to(found)
        self._neutralise(tags[_AT_EXECFN], program, sysroot)
        self.mappings = [self.stack]
        self.changing = [self.stack]  # the mappings whose bytes no file gives
        for path, (module, at) in self.modules.items():
            data = min(at + _down(s.address) for s in module.segments_of(PT_LOAD) if s.flags & PF_W)
            for mapping in _file_mappings(path, module, at):
                self.mappings.append(mapping)
                if mapping.start >= data:
                    self.changing.append(mapping)
        for page in sorted(loader_pages):
            self.cover(page, PF_R | PF_W)

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self.memory, size, self._base + address)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, self.arch.word), self.arch.order)

    def path_at(self, address: int) -> str:
        """The file that is mapped at address; empty if there is none."""
        return next((m.path for m in self.mappings if m.start <= address < m.end), "")

    def cover(self, address: int, flags: int) -> None:
        """Adds the anonymous page around address, unless it is mapped already."""
        if not any(m.start <= address < m.end for m in self.mappings):
            page = Mapping(_down(address), _down(address) + PAGE, flags, "", 0)
            self.mappings.append(page)
            self.changing.append(page)

    def _initial_auxv(self) -> list[int]:
        arch = self.arch
        at = self.stub.registers()[arch.registers.index(arch.sp)]

        def take() -> int:
            nonlocal at
            at += arch.word
            return int.from_bytes(self.stub.read(at - arch.word, arch.word), arch.order)

        for _ in ("argc and argv", "environment"):
            while take():
                pass
        auxv = [take(), take()]
        while auxv[-2]:
            auxv += [take(), take()]
        return auxv

    def _neutralise(self, execfn: int, program: str, sysroot: Path) -> None:
        """Leaves only guest paths on the stack; start-up code reads /proc/self/exe."""
        os.pwrite(self.memory, program.encode() + b"\0", self._base + execfn)
        host = bytes(sysroot)
        stack = self.read(self.stack.start, _STACK_SIZE).replace(host, bytes(len(host)))
        os.pwrite(self.memory, stack, self._base + self.stack.start)

    def _r_debug(self, dynamic: int) -> int:
        """Where the loader keeps the head of its list, by the program's dynamic section."""
        size = self.arch.word
        places = {}
        while tag := self.word(dynamic):
            places[tag] = dynamic
            dynamic += 2 * size
        if self.arch.family != "mips":
            return self.word(places[_DT_DEBUG] + size)
        # MIPS's dynamic section is read-only, so it names a word for the loader to write.
        if entry := places.get(_DT_MIPS_RLD_MAP_REL):
            return self.word((entry + self.word(entry + size)) % (1 << 8 * size))
        return self.word(self.word(places[_DT_MIPS_RLD_MAP] + size))

    def _load_libraries(self, elf: Elf, bias: int, sysroot: Path) -> set[int]:
        """Walks the loader's link_map list; returns the pages that hold it."""
        size, pages = self.arch.word, set[int]()
        for dynamic in elf.segments_of(PT_DYNAMIC):
            link = self.word(self._r_debug(bias + dynamic.address) + size)
            while link:
                name = self.word(link + size)
                path = self.read(name, 64).split(b"\0")[0].decode()
                if path:
                    self.modules[path] = (Elf((sysroot / path[1:]).read_bytes()), self.word(link))
                pages |= {link, link + _LINK_MAP_SIZE // (8 // size), name, name + len(path)}
                link = self.word(link + 3 * size)
        return pages


@contextmanager
def launch(
    arch: Arch,
    sysroot: Path,
    program: str,
    cpu: str = "",
    arguments: Sequence[str] = (),
    start: str = "main",
) -> Iterator[Guest]:
    """Starts the program at this guest path; cpu replaces the row's usual CPU model."""
    qemu, cpu = TARGETS[arch.name].qemu, cpu or TARGETS[arch.name].cpu
    # QEMU would size the stack by our own limit, and Lua seeds its hashes from a local's address.
    options = ["-s", "8M", *(["-cpu", cpu] if cpu else [])]
    socket = sysroot / "gdb"
    command = [which(qemu) or qemu, *options, "-seed", "1", "-L", str(sysroot), "-g", str(socket)]
    command += ["-E", "LD_LIBRARY_PATH=/lib", "-E", "TZ=UTC0", "-0", program, f".{program}"]
    command += arguments
    with subprocess.Popen(command, cwd=sysroot, env={}, stdout=subprocess.DEVNULL) as process:
        try:
            with closing(Stub(socket, arch)) as stub:
                guest = Guest(arch, stub, process.pid, sysroot, program, start)
                try:
                    yield guest
                finally:
                    os.close(guest.memory)
        finally:
            process.kill()
