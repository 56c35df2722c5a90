"""Cores as MIPS's kernel writes them, where qemu-user's differ.

After a fault in a delay slot the pc is the branch's, and it is odd in MIPS16 code. There is a
siginfo. A division by zero is a SIGFPE, and a bad address in the kernel's half a SIGBUS.
"""

import struct
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks.referee import ARCHES
from tests.support import Program
from tests.support.chain import chain, frames
from tests.support.faults import stack

_ROWS = "mips", "mipsel", "mips16", "mips64el"
_TRAP, _FPE, _BUS, _SEGV = 5, 8, 10, 11
_SI_TKILL, _SI_KERNEL = -6, 0x80
_V0, _A0, _T9, _SP, _RA = 2, 4, 25, 29, 31
_PID, _STACK, _PAGE = 321, 0x7F00_0000, 4096
_PT_LOAD, _PT_NOTE = 1, 4
_AT_PHDR, _AT_ENTRY = 3, 9

_CODE = """.set noreorder
    func stores; jr $ra; sw $2, 8($4); endfunc stores
    func loads; lw $2, 0($4); jr $ra; nop; endfunc loads
    func checks; break 7; jr $ra; nop; endfunc checks
    func stops; break; jr $ra; nop; endfunc stops
    #ifndef __mips16
    func divides; jr $ra; teq $4, $0, 7; endfunc divides
    #endif"""


class Siginfo(NamedTuple):
    number: int
    code: int
    address_or_sender: int = 0


def _core(program: Program, pc: int, registers: dict[int, int], info: Siginfo) -> bytes:
    """By arch/mips/include/uapi/asm/{reg,siginfo}.h. `leaf` has called what crashed."""
    arch = ARCHES[program.row]
    prefix, is_wide = "<" if arch.order == "little" else ">", arch.word == 8

    def pack(layout: str, *values: object) -> bytes:
        return struct.pack(prefix + layout.replace("L", "Q" if is_wide else "I"), *values)

    def note(kind: int, body: bytes) -> bytes:
        return pack("3I8s", 5, len(body), kind, b"CORE") + body

    registers = {_SP: _STACK, _RA: program.pointer("leaf_return")} | registers
    saved = [0] * (0 if is_wide else 6) + [registers.get(n, 0) for n in range(32)] + [0, 0, pc]
    saved += [0] * (45 - len(saved))
    last = "i" if info.code < 0 else "L"
    siginfo = pack(f"ii4x{'4x' * is_wide}{last}", *info).ljust(128, b"\0")
    header = program.mappings()[0][0] + program.elf["e_phoff"]
    notes = (
        note(1, pack("12xh2x2Li12x8L45LL", info.number, 0, 0, _PID, *[0] * 8, *saved, 0))
        + note(0x53494749, siginfo)
        + note(6, pack("4L", _AT_PHDR, header, _AT_ENTRY, program.elf["e_entry"]))
    )
    memory = frames(program, "middle", "root")

    def segment(kind: int, offset: int, address: int, size: int) -> bytes:
        if is_wide:
            return pack("II6Q", kind, 6, offset, address, 0, size, size, 4)
        return pack("8I", kind, offset, address, 0, size, size, 6, 4)

    start, entry = (64, 56) if is_wide else (52, 32)
    at = start + 2 * entry
    return b"".join(
        (
            program.file.read_bytes()[:16],
            pack("HHI3LI6H", 4, 8, 1, 0, start, 0, 0, start, entry, 2, 0, 0, 0),
            segment(_PT_NOTE, at, 0, len(notes)),
            segment(_PT_LOAD, _PAGE, _STACK, len(memory)),
            notes.ljust(_PAGE - at, b"\0"),
            memory,
        )
    )


@pytest.mark.parametrize("row", _ROWS)
def test_each_cause(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path, _CODE)
    high = 0xDEAD_BEE0 if ARCHES[row].word == 4 else 0xDEAD_BEEF_DEAD_BEE0
    divided = "arithmetic", "integer division by zero, or one that overflows"
    crashes = [
        ("stores", {}, Siginfo(_SEGV, 1, 8), ("null-pointer", "a write to 0x8")),
        # A handler has raised the signal again, and has returned.
        ("stores", {}, Siginfo(_SEGV, _SI_TKILL, _PID), ("null-pointer", "a write to 0x8")),
        ("stores", {}, Siginfo(_SEGV, _SI_TKILL, 77), ("signal", "sent by process 77")),
        (None, {_T9: 0}, Siginfo(_SEGV, 1), ("bad-call", "a call through a null pointer")),
        ("loads", {_A0: high}, Siginfo(_BUS, _SI_KERNEL), ("bad-address", f"a read of {high:#x}")),
        ("checks", {}, Siginfo(_FPE, 1), divided),
        ("checks", {}, Siginfo(_FPE, _SI_TKILL, _PID), divided),
        ("stops", {}, Siginfo(_TRAP, 1), ("illegal-instruction", "a trap")),
    ]
    if row != "mips16":
        crashes.append(("divides", {}, Siginfo(_FPE, _SI_TKILL, _PID), divided))
    cores = [tmp_path / f"{n}.core" for n in range(len(crashes))]
    for core, (function, registers, info, _) in zip(cores, crashes, strict=True):
        pc = program.pointer(function) if function else 0
        core.write_bytes(_core(program, pc, {_V0: 1} | registers, info))
    threads = stack(*cores, "--exe", program.file)
    for thread, (function, _, info, (kind, message)) in zip(threads, crashes, strict=True):
        assert thread.functions == [function, "leaf", "middle", "root"]
        assert thread["signal"]["number"] == info.number
        assert thread["cause"]["kind"] == kind and thread["cause"]["message"].startswith(message)
    assert threads[0]["signal"]["address"] == "0x8"
    assert threads[4]["signal"] == {"number": _BUS, "name": "SIGBUS", "address": None}
