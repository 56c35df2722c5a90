"""A GOT that has no relocations (`ImplicitGot`): where it lies, and what its entries stand for.

    constants       the lazy binder's two words, then addresses in this file: the starts of static
                    functions and variables, and of the 64 KB pages that hold others
    global_slots    one for each dynamic symbol, from some index on

A static program has the first kind alone.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import takewhile

from unspool.arch import Arch
from unspool.arch.model import ImplicitGot
from unspool.binary.dynamic import Tag, dynamic_tags
from unspool.binary.elf import SHT_DYNSYM, ElfFile
from unspool.binary.relocations import Referent, Relocations, symbol_in

_MOST_ENTRIES = 1 << 20
_SAMPLED = 1 << 13  # bytes after a GOT, in which to look for another

Read = Callable[[int, int], bytes]


class Got:
    def __init__(
        self, elf: ElfFile, start: int, words: tuple[int, ...], local_count: int, first_symbol: int
    ) -> None:
        assert elf.arch and elf.arch.abi.implicit_got
        self._elf, self._start, self._words, self._first_symbol = elf, start, words, first_symbol
        self._layout = layout = elf.arch.abi.implicit_got
        self.pointer = start + layout.pointer_bias
        slots = range(start, start + len(words) * elf.word, elf.word)
        self.constants, self.global_slots = (
            slots[len(layout.reserved) : local_count],
            slots[local_count:],
        )

    def word_at(self, slot: int) -> int:
        """As the file has it."""
        return self._words[(slot - self._start) // self._elf.word]

    def symbol_at(self, slot: int) -> Referent:
        table = next((each for each in self._elf.sections if each.type == SHT_DYNSYM), None)
        return symbol_in(self._elf, table, self._first_symbol + self.global_slots.index(slot))

    def slot_of(self, symbol: int) -> int | None:
        index = symbol - self._first_symbol
        return self.global_slots[index] if 0 <= index < len(self.global_slots) else None

    def functions(self) -> Iterator[int]:
        """Its addresses that may be those of functions, if they lie in code."""
        layout = self._layout
        return (word for word in self._words[len(layout.reserved) :] if word % layout.page)

    @cached_property
    def is_the_only_one(self) -> bool:
        """When one is full, the linker adds others after it, each for some of the functions.

        With no section to measure, they are told by their relocations: they have one for nearly
        every word, and other data for far fewer. A small first GOT was never full.
        """
        end, word = self.global_slots.stop, self._elf.word
        if (section := self._elf.section(".got")) and section.holds(self._start):
            return section.size <= self._layout.reach
        if end - self._start < _SAMPLED:
            return True
        relocations = Relocations(self._elf)
        following = range(end, end + _SAMPLED, word)
        return sum(slot in relocations for slot in following) < len(following) // 2


def find_got(elf: ElfFile, read: Read) -> Got | None:
    if not (arch := elf.arch) or not (layout := arch.abi.implicit_got):
        return None
    tags = dynamic_tags(elf)
    start = tags.get(Tag.PLTGOT) or _start_in_static_program(elf, arch, read, layout)
    if not start or not read(start, arch.word) or start + _MOST_ENTRIES * arch.word >> 64:
        return None
    if Tag.PLTGOT in tags:
        return _of_dynamic_file(elf, arch, read, layout, tags)
    words, reserved = arch.words(read(start, layout.reach)), len(layout.reserved)
    # What follows the addresses is thread-local offsets and small variables.
    low, high = elf.load_address, max(each.address + each.memory_size for each in elf.loads)
    addresses = takewhile(lambda at: not at or low <= at < high + layout.page, words[reserved:])
    count = reserved + sum(1 for _ in addresses)
    while count > reserved and not words[count - 1]:
        count -= 1
    if section := elf.section(".got"):
        count = min(count, section.size // arch.word)
    return Got(elf, start, words[:count], count, 0)


def _of_dynamic_file(
    elf: ElfFile, arch: Arch, read: Read, layout: ImplicitGot, tags: dict[int, int]
) -> Got:
    start, local_count = tags[Tag.PLTGOT], tags.get(layout.local_count_tag, 0)
    first_symbol = tags.get(layout.first_symbol_tag, 0)
    global_count = max(tags.get(layout.symbol_count_tag, 0) - first_symbol, 0)
    words = arch.words(read(start, min(local_count + global_count, _MOST_ENTRIES) * arch.word))
    return Got(elf, start, words, local_count, first_symbol)


def _start_in_static_program(
    elf: ElfFile, arch: Arch, read: Read, layout: ImplicitGot
) -> int | None:
    """It is near the end of the data, and is known by its reserved words."""
    if section := elf.section(".got"):
        return section.address
    reserved = b"".join(word.to_bytes(arch.word, arch.order) for word in layout.reserved)
    for segment in reversed(elf.loads):
        first = segment.address + max(segment.file_size - 2 * layout.reach, 0)
        data = read(first, 2 * layout.reach) if segment.writable else b""
        at = data.rfind(reserved)
        while at >= 0 and (first + at) % arch.word:
            at = data.rfind(reserved, 0, at + len(reserved) - 1)
        if at >= 0:
            return first + at
    return None
