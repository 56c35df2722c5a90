"""Where an exception resumes, by the call-site tables of GCC's and LLVM's personality routines."""

from io import BytesIO

from unspool.binary.call_frames import CallFrames
from unspool.binary.image import Binary
from unspool.table.exidx import Exidx

_OMITTED, _ULEB128, _UDATA4 = b"\xff", b"\x01", b"\x03"
_LONGEST_HEADER = 16


def _uleb(data: BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = data.read(1) or b"\0"
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def landing_pad(binary: Binary, frames: CallFrames, exidx: Exidx, address: int) -> int | None:
    """For an exception that passes through the instruction at `address`."""
    if not (found := frames.eh_frame.landing_pads(address) or exidx.landing_pads(address)):
        return None
    function, table = found
    header = BytesIO(binary.read(table, _LONGEST_HEADER))
    if header.read(1) != _OMITTED:  # the pads are not relative to the function
        return None
    if header.read(1) != _OMITTED:
        _uleb(header)  # where the types are
    encoding, size = header.read(1), _uleb(header)
    sites = BytesIO(data := binary.read(table + header.tell(), size))
    while encoding in (_ULEB128, _UDATA4) and sites.tell() < len(data):
        start, length, pad = (
            _uleb(sites)
            if encoding == _ULEB128
            else int.from_bytes(sites.read(4), binary.elf.order)
            for _ in range(3)
        )
        _uleb(sites)  # the action
        if 0 <= address - function - start < length:
            return function + pad if pad else None
    return None
