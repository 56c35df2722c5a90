"""Reading a listing of any format, which its contents tell."""

from pathlib import Path

from unspool import limits
from unspool.binary.listings.linker_maps import read_map
from unspool.binary.listings.model import Listing
from unspool.binary.listings.nm import read_nm
from unspool.errors import UnspoolError

_ADVICE = "give --symbols a linker's map (-Wl,-Map=FILE) or the output of nm"
_PIECE = 1 << 20


def listing_bytes(path: Path) -> bytes:
    """Raises UnspoolError. It may be a pipe."""
    data = bytearray()
    try:
        with path.open("rb") as file:
            while piece := file.read(_PIECE):
                data += piece
                if data.startswith(b"\x7fELF"):
                    advice = "give its folder with --debug-dir, or what nm prints of it"
                    raise UnspoolError(path, "it is an ELF file, and no listing", advice)
                if b"\0" in piece:
                    raise UnspoolError(path, "it is not text in ASCII or UTF-8", _ADVICE)
                limits.SYMBOL_FILE.check(len(data))
    except OSError as error:
        raise UnspoolError(path, error.strerror or str(error), _ADVICE) from error
    except limits.PastLimit as error:
        raise UnspoolError(path, str(error), _ADVICE) from error
    return bytes(data)


def read_listing(path: Path, data: bytes) -> Listing:
    """Raises UnspoolError."""
    text = data.decode("utf-8-sig", "backslashreplace")
    lines = [line.rstrip()[: limits.DEMANGLED_NAME.most] for line in text.splitlines()]
    if not any(lines):
        raise UnspoolError(path, "it is empty", "run nm on the binary before it is stripped")
    listing = read_map(lines) or read_nm(lines)
    if not listing:
        raise UnspoolError(path, "it is neither a linker's map nor the output of nm", _ADVICE)
    if not listing.names and not any(section.names for section in listing.sections):
        advice = "give the whole map, or what plain nm prints of the binary before it is stripped"
        raise UnspoolError(path, "it lists no symbol with an address", advice)
    return listing
