from unspool.binary.elf import ElfFile, Segment

class Segments:
    def __init__(self, elf: ElfFile) -> None: ...
    def code_address(self, offset: int) -> int | None:
        """The address of the code at a file offset.

        Several segments can share a page of the file, but not a byte: so a pc's offset picks
        its segment whatever the linker's layout, and no load bias has to be guessed.
        """
    def segment_at(self, address: int) -> Segment | None: ...
    def is_code(self, address: int) -> bool: ...
    def read(self, address: int, size: int) -> bytes:
        """As many bytes from `address` on as its segment has in the file."""
    def read_before(self, address: int, size: int) -> bytes:
        """The `size` bytes that end at `address`, with zeros for those before their segment."""
