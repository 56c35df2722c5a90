"""A copy of /proc/kallsyms."""

from collections.abc import Iterator
from pathlib import Path

from fuzz.reading import source
from unspool.symbolize.kernel import Kallsyms

_TEXT = 0xFFFF_FFFF_8100_0000


def seeds(folder: Path) -> Iterator[bytes]:
    yield b"ffffffff81000000 T _text\nffffffff81000040 t work\nffffffff81000080 T _etext\n"
    yield b"bf000010 t probe\t[driver]\r\n c0008000 T _text\nc0008000 t $a\nc0100000 D jiffies"


def run(data: bytes, folder: Path) -> None:
    with source(data) as given:
        names = Kallsyms(Path(f"/proc/self/fd/{given.file.fileno()}"), ("_text", _TEXT))
        for address in 0, 0xBF00_0020, _TEXT + 0x50, 2**64 - 1:
            names.at(address, moves=True)
            names.at(address, moves=False)
