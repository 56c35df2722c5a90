"""Makes a .debug_frame section (DWARF 5, section 6.4.1) of the compiler's FDEs and of ours."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from struct import Struct
from typing import NamedTuple

from unspool.binary.frame_table import CommonPart
from unspool.export.description import Description
from unspool.export.dwarf_rules import RuleEncoder, sleb, uleb
from unspool.export.rows import Described
from unspool.memo import Memo
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import at_entry
from unspool.table.form import Table

_NEGATE_RA_STATE = b"\x2d"  # AArch64's
_CIE_ID, _CIE_VERSION = 0xFFFFFFFF, b"\x01"


class Fde(NamedTuple):
    """All but its length and the place of its CIE, which are known only in the whole section."""

    common: CommonPart
    body: bytes


class DebugFrame:
    def __init__(self, binary: AnalysedBinary) -> None:
        self._binary, self._arch = binary, binary.arch
        self._range = binary.elf.layout("LL")
        self._encoders = Memo(partial(RuleEncoder, binary.arch))
        self._commons = Memo(self._common)

    def of(self, found: Description) -> Iterator[Fde]:
        """Where a symbol's mark tells the instruction set, as on MIPS, so does an FDE's bit 0."""
        is_marked = bool(self._arch.abi.mode_mark)
        for table in found.kept:
            yield from self._kept(table, found.mode_at(table.start) if is_marked else 0)
        for described in found.new:
            yield from self.new(described, found.mode_at(described.starts[0]) if is_marked else 0)

    def _kept(self, table: Table, mode: int) -> Iterator[Fde]:
        """The compiler's FDE, with all that it says of registers which we do not follow."""
        frames, start = self._binary.frames, table.start
        section = frames.eh_frame if frames.eh_frame.span(start) else frames.debug_frame
        if not (source := section.source(start)) or source.common.return_column > 0xFF:
            return
        is_portable = source.can_be_moved and source.highest_column not in self._arch.abi.renumbered
        if section is frames.eh_frame and not is_portable:  # it goes on serving from there
            return
        yield self._fde(source.common, start + mode, self._end(table.end, mode), source.program)

    def new(self, described: Described, mode: int = 0) -> Iterator[Fde]:
        if self._arch.abi.mode_mark and described.starts[0] & 1:  # that would read as a mode
            described = described._replace(starts=[described.starts[0] - 1, *described.starts[1:]])
        arch, first, start = self._arch, described.rules[0], described.starts[0]
        slot = arch.pc if first.signal or arch.link is None else arch.link
        if first.return_address and first.return_address.base in arch.links[1:]:
            slot = first.return_address.base  # the link register still has its caller's
        if slot in arch.dwarf_columns:
            program = _NEGATE_RA_STATE * self._may_sign(described)
            program += self._encoders[slot].program(described)
            common = self._commons[slot, first.signal]
            yield self._fde(common, start + mode, self._end(described.end, mode), program)

    def _end(self, end: int, mode: int) -> int:
        """gdb can drop the mode from an FDE's end, and then misses the row of a last call.

        So the padding after such a call is taken in.
        """
        starts = self._binary.starts
        if mode and starts.call_before(end + mode) and not starts.stated(end):
            padding = self._binary.decoder.at(end + mode)
            end += padding.size if padding and padding.idle else 0
        return end + mode

    def _fde(self, common: CommonPart, start: int, end: int, program: bytes) -> Fde:
        opening = self._range.pack(start, end - start) + _no_augmentation_data(common)
        return Fde(common, opening + program)

    def section(self, fdes: Iterable[Fde]) -> bytes:
        data, places = bytearray(), dict[CommonPart, int]()
        header, word = Struct(self._arch.prefix + "II"), self._arch.word

        def add(owner: int, body: bytes) -> None:
            padding = -len(body) % word
            data.extend(header.pack(4 + len(body) + padding, owner) + body + bytes(padding))

        for common, body in fdes:
            if (place := places.get(common)) is None:
                place = places[common] = len(data)
                add(_CIE_ID, _as_cie(common))
            add(place, body)
        return bytes(data)

    def _common(self, key: tuple[int, bool]) -> CommonPart:
        (return_slot, signal), abi, elf = key, self._arch.abi, self._binary.elf
        attributes = elf.contents(elf.section(".gnu.attributes"))
        has_none = abi.soft_float and re.search(abi.soft_float, attributes, re.S)
        return self._encoders[return_slot].common(
            signal, () if has_none else abi.other_dwarf_numbers
        )

    def _may_sign(self, described: Described) -> bool:
        """A tool strips a signature only if told to. To strip where there is none does no harm."""
        if not self._signing:
            return False
        start, first = described.starts[0], described.rules[0]
        if first.cfa != at_entry(self._arch).cfa:  # its function has begun elsewhere
            return not first.signal
        return bool(self._signing.search(self._binary.read(start, described.end - start)))

    @cached_property
    def _signing(self) -> re.Pattern[bytes] | None:
        """None unless some of the file's code has it."""
        binary, pattern = self._binary, re.compile(self._arch.abi.signing)
        areas = binary.starts.areas if pattern.pattern else ()
        found = any(pattern.search(binary.read(start, end - start)) for start, end in areas)
        return pattern if found else None


def _as_cie(common: CommonPart) -> bytes:
    augmentation = b"zS\0" if common.signal else b"\0"
    factors = uleb(common.code_align) + sleb(common.data_align)
    fields = _CIE_VERSION + augmentation + factors + bytes([common.return_column])
    return fields + _no_augmentation_data(common) + common.program


def _no_augmentation_data(common: CommonPart) -> bytes:
    """Some readers refuse an "S" with no "z". To those that ignore both, this length is a nop."""
    return b"\0" * common.signal
