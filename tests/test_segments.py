"""Reads by address, against the file's own bytes."""

import sys
from pathlib import Path

from unspool.binary.elf import ElfFile
from unspool.binary.segments import Segments


def test_a_read_of_any_size_is_whole_across_blocks_and_ends_with_its_segment():
    path = Path(sys.executable).resolve()
    elf, data = ElfFile.open(path), path.read_bytes()
    segments = Segments(elf)
    for load in elf.loads:
        held = data[load.offset : load.offset + load.file_size]
        border = -load.offset % 4096
        for skip in (0, border - 1, border, border + 4095, len(held) - 3):
            for size in (1, 2, 64, 4095, 4096, 4097) if 0 <= skip < len(held) else ():
                assert segments.read(load.address + skip, size) == held[skip : skip + size]
