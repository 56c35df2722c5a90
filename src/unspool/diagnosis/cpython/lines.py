"""co_linetable, as it is from 3.11 on.

Each entry covers one to eight instructions of two bytes. Its first byte is `1ffffnnn`, with its
form and their number less one; no other byte has the top bit.
"""

import re

_ENTRY = re.compile(rb"[\x80-\xff]")
_ONE_LINE, _NO_COLUMNS, _LONG, _NO_LOCATION = 10, 13, 14, 15  # forms; below 10 the line stays
_LONGEST_NUMBER = 6  # bytes


def _signed_number(table: bytes, at: int) -> int:
    """Six bits to a byte, lowest first, with 0x40 on all but the last. Bit 0 is the sign."""
    value = 0
    for n, byte in enumerate(table[at : at + _LONGEST_NUMBER]):
        value |= (byte & 0x3F) << 6 * n
        if not byte & 0x40:
            break
    return -(value >> 1) if value & 1 else value >> 1


def line_at(table: bytes, first_line: int, offset: int) -> int | None:
    """Of the instruction at this byte of the bytecode. Before the first, it is the `def`'s."""
    line = first_line
    if offset < 0:
        return line
    for entry in _ENTRY.finditer(table):
        head = table[at := entry.start()]
        form = head >> 3 & 15
        if form in (_NO_COLUMNS, _LONG):
            line += _signed_number(table, at + 1)
        elif _ONE_LINE < form < _NO_COLUMNS:
            line += form - _ONE_LINE
        offset -= 2 * ((head & 7) + 1)
        if offset < 0:
            return None if form == _NO_LOCATION or line < 0 else line
    return None
