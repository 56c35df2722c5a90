"""Programs with very many functions."""

import random
import struct
from pathlib import Path

import pytest

from tests.support import PerfData, Program, assemble

_COUNT, _SIZE = 100_000, 16
_FUNCTION = ".type f{0}, @function; f{0}: .octa 0xD0FF50\n"  # push %rax; call *%rax
# As data, since the assembler takes seconds over so many directives.
_TABLE = f"""
    .section .eh_frame, "a", @unwind
    cie: .long 20, 0; .byte 1; .asciz "zR"; .byte 1, 0x78, 16, 1, 0x1B, 0x0C, 7, 8, 0x90, 1, 0, 0
    .set n, 0
    .rept {_COUNT}
        .long 16, . - cie, f0 + {_SIZE} * n - ., {_SIZE}, 0x100E4100
        .set n, (n + 61803) % {_COUNT}
    .endr
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    """Its addresses are as low as its offsets in the file, and its FDEs are out of order."""
    functions = "".join(map(_FUNCTION.format, range(_COUNT)))
    flags = "-Wl,--eh-frame-hdr,-z,max-page-size=0x1000,-Ttext-segment=0x4000"
    return assemble("x86_64", tmp_path_factory.mktemp("many"), functions + _TABLE, flags)


@pytest.mark.pitfall("big tables")
@pytest.mark.pitfall("low fixed base")
@pytest.mark.parametrize("index", ["shuffled", "dropped"])
def test_100_000_functions(index: str, program: Program, tmp_path: Path, no_hang: None) -> None:
    data, dice = bytearray(program.file.read_bytes()), random.Random(1)
    header = program.elf.get_section_by_name(".eh_frame_hdr")
    table = slice(header["sh_offset"] + 12, header["sh_offset"] + header["sh_size"])
    entries = [entry for (entry,) in struct.iter_unpack("8s", data[table])]
    assert len(entries) == _COUNT
    if index == "shuffled":
        data[table] = b"".join(dice.sample(entries, len(entries)))
    else:
        data[table.start - 12 : table.stop] = bytes(header["sh_size"])
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/program").write_bytes(data)

    # The first 2,000 lie at addresses that are also offsets of other functions.
    numbers = [*range(0, 2000, 10), *dice.sample(range(_COUNT), 800)]
    first = program.elf.get_section_by_name(".text")["sh_addr"]
    pc, *returns = (first + _SIZE * number + 3 for number in numbers)
    recording = PerfData.of(program)
    recording.sample(pc, [word for address in (*returns, 0) for word in (0, address)])
    (stack,) = recording.unwind("--sysroot", tmp_path, "--methods", "cfi")
    assert (stack.functions, stack["end"]) == ([f"f{n}" for n in numbers], "outermost")
