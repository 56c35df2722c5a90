"""Writes a snapshot as the ELF core file that Linux would, with the default dump filter."""

import struct

from ..arches import Arch
from ..corpus import PAGE, Case, Mapping, Snapshot
from ..elf import PT_LOAD, Elf
from .levels import Binary

_ET_CORE, _PT_NOTE = 4, 4
_NT_PRSTATUS, _NT_FPREGSET, _NT_PRPSINFO, _NT_AUXV = 1, 2, 3, 6
_NT_SIGINFO, _NT_FILE = 0x53494749, 0x46494C45
_NT_ARM_PAC_MASK, _PAC_MASK = 0x406, 0x7F << 48
_NT_MIPS_FP_MODE = 0x801
_AT_HWCAP, _HWCAP_PACA = 16, 1 << 30
_SIGQUIT = 3


def _pack(arch: Arch, layout: str, *values: int) -> bytes:
    """In the layout, "L" is the target's long."""
    return struct.pack(arch.prefix + layout.replace("L", "Q" if arch.word == 8 else "I"), *values)


def _note(arch: Arch, kind: int, body: bytes, owner: bytes = b"CORE") -> bytes:
    head = _pack(arch, "III", len(owner) + 1, len(body), kind) + owner.ljust(8, b"\0")
    return head + body + bytes(-len(body) % 4)


def _signs_pointers(case: Case) -> bool:
    tags = dict(zip(case.auxv[::2], case.auxv[1::2], strict=True))
    return case.arch.family == "aarch64" and bool(tags[_AT_HWCAP] & _HWCAP_PACA)


def _prstatus(arch: Arch, snapshot: Snapshot, pid: int) -> bytes:
    head = _pack(arch, "iiih2xLL4i", _SIGQUIT, 0, 0, _SIGQUIT, 0, 0, pid, 1, pid, pid)
    no_system_call = (1 << 8 * arch.word) - 1
    registers = {"orig_ax": no_system_call, "orig_r0": no_system_call, **snapshot.registers}
    values = arch.words(*(registers.get(name, 0) for name in arch.core_registers))
    return head + bytes(8 * arch.word) + values + _pack(arch, "i", 1).ljust(arch.word, b"\0")


def _prpsinfo(case: Case, pid: int) -> bytes:
    arch = case.arch
    owner = bytes(4 if arch.word == 4 and arch.family in ("x86", "arm") else 8)
    head = b"\0R\0\0".ljust(arch.word, b"\0") + arch.words(0) + owner
    names = case.name[:15].encode().ljust(16, b"\0") + f"{case.program} ".encode().ljust(80, b"\0")
    return head + _pack(arch, "4i", pid, 1, pid, pid) + names


def _files(case: Case) -> bytes:
    mapped = [mapping for mapping in case.mappings if mapping.path]
    places = b"".join(case.arch.words(m.start, m.end, m.offset // PAGE) for m in mapped)
    names = b"".join(m.path.encode() + b"\0" for m in mapped)
    return case.arch.words(len(mapped), PAGE) + places + names


def _start_of_bss(binary: Binary) -> int:
    """As an offset. From there on a page holds variables, whatever comes next in the file."""
    last = Elf(binary.data).segments_of(PT_LOAD)[-1]
    return last.offset + last.file_size if last.memory_size > last.file_size else len(binary.data)


def _contents(mapping: Mapping, snapshot: Snapshot, binaries: dict[str, Binary]) -> bytes:
    if mapping.start not in snapshot.memory:  # of a clean file, only the ELF header's page
        return binaries[mapping.path].data[:PAGE] if mapping.path and not mapping.offset else b""
    data = bytearray(snapshot.memory[mapping.start])
    if not mapping.path:
        return bytes(data)
    # A data page can share a file page with unwind tables; they must not survive here.
    end = min(_start_of_bss(binaries[mapping.path]) - mapping.offset, len(data))
    for span in binaries[mapping.path].wiped:
        start, stop = max(span.start - mapping.offset, 0), min(span.stop - mapping.offset, end)
        if start < stop and start < PAGE:
            data[start:stop] = bytes(stop - start)
    return bytes(data)


def _program_header(arch: Arch, kind: int, flags: int, *place: int) -> bytes:
    offset, address, file_size, memory_size, align = place
    if arch.word == 8:
        return _pack(arch, "II6Q", kind, flags, offset, address, 0, file_size, memory_size, align)
    return _pack(arch, "8I", kind, offset, address, 0, file_size, memory_size, flags, align)


def core(case: Case, snapshot: Snapshot, binaries: dict[str, Binary], pid: int) -> bytes:
    arch = case.arch
    notes = b"".join(
        _note(arch, kind, body)
        for kind, body in (
            (_NT_PRSTATUS, _prstatus(arch, snapshot, pid)),
            (_NT_PRPSINFO, _prpsinfo(case, pid)),
            (_NT_SIGINFO, _pack(arch, "i", _SIGQUIT).ljust(128, b"\0")),
            (_NT_AUXV, arch.words(*case.auxv)),
            (_NT_FILE, _files(case)),
            (_NT_FPREGSET, bytes(arch.fpregset_size)),
        )
    )
    if _signs_pointers(case):
        notes += _note(arch, _NT_ARM_PAC_MASK, arch.words(_PAC_MASK, _PAC_MASK), b"LINUX")
    if arch.family == "mips":  # 1 says that floating-point registers have 64 bits
        notes += _note(arch, _NT_MIPS_FP_MODE, _pack(arch, "i", arch.word == 8), b"LINUX")
    header_size, entry_size = (64, 56) if arch.word == 8 else (52, 32)
    count = 1 + len(case.mappings)
    ident = b"\x7fELF" + bytes([arch.word // 4, 1 if arch.order == "little" else 2, 1])
    abi = 2 if arch.name == "ppc64le" else 0
    head = ident.ljust(16, b"\0") + _pack(arch, "HHI", _ET_CORE, arch.machine, 1)
    head += _pack(arch, "LLLI6H", 0, header_size, 0, abi, header_size, entry_size, count, 0, 0, 0)

    notes_at = header_size + count * entry_size
    head += _program_header(arch, _PT_NOTE, 0, notes_at, 0, len(notes), 0, 4)
    at = first = -(-(notes_at + len(notes)) // PAGE) * PAGE
    contents = [_contents(mapping, snapshot, binaries) for mapping in case.mappings]
    for (start, end, flags, _, _), data in zip(case.mappings, contents, strict=True):
        head += _program_header(arch, PT_LOAD, flags, at, start, len(data), end - start, PAGE)
        at += len(data)
    return (head + notes).ljust(first, b"\0") + b"".join(contents)
