"""A binary's .eh_frame, and the .debug_frame of it or its debug file."""

from collections.abc import Iterator
from functools import cached_property

from unspool.binary.elf import PT_GNU_EH_FRAME
from unspool.binary.frame_table import FrameTable
from unspool.binary.image import Binary

_PC_RELATIVE_SDATA4 = 0x1B


class CallFrames:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    def span(self, address: int) -> tuple[int, int] | None:
        """The start and end of the code that one FDE describes."""
        return self.eh_frame.span(address) or self.debug_frame.span(address)

    def tables(self) -> Iterator[FrameTable]:
        yield self.eh_frame
        yield self.debug_frame

    def _table(self, data: bytes, address: int, eh: bool) -> FrameTable:
        arch = self._binary.arch
        return FrameTable(data, address, arch.word, arch.order == "big", eh, arch.code_mask)

    @cached_property
    def eh_frame(self) -> FrameTable:
        binary, elf = self._binary, self._binary.elf
        if section := elf.section(".eh_frame"):
            return self._table(elf.contents(section), section.address, eh=True)
        # With no section headers, .eh_frame_hdr points at the table.
        segment = elf.segment(PT_GNU_EH_FRAME)
        header = binary.read(segment.address, 8) if segment else b""
        if not segment or len(header) < 8 or header[1] != _PC_RELATIVE_SDATA4:
            return self._table(b"", 0, eh=True)
        offset = int.from_bytes(header[4:], elf.order, signed=True)
        address = segment.address + 4 + offset & binary.arch.address_mask
        return self._table(binary.read(address, elf.size), address, eh=True)

    @cached_property
    def debug_frame(self) -> FrameTable:
        elf = self._binary.elf if self._binary.elf.has(".debug_frame") else self._binary.debug
        return self._table(elf.contents(elf.section(".debug_frame")), 0, eh=False)
