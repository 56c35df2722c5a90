"""A stub's target description: which registers it has, and where they lie in a `g` packet."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from unspool import limits
from unspool.arch import ARCHES, Arch, ByteOrder
from unspool.arch.debugging import debugging_on
from unspool.errors import FormatError

# Stubs use the `xi` prefix without declaring it, which XML parsers refuse.
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.S)
_ELEMENT = re.compile(r"""<([\w:]++)((?:[^<>"']++|"[^<"]*+"|'[^<']*+')*+)>""")
_ATTRIBUTE = re.compile(r"""\s([\w-]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""")
_MOST_FILES = 64


class Register(NamedTuple):
    name: str
    number: int
    offset: int  # in bytes
    size: int


def elements(document: bytes) -> Iterator[tuple[str, dict[str, str]]]:
    """Each tag, with its attributes."""
    from html import unescape

    for element in _ELEMENT.finditer(_COMMENT.sub("", document.decode(errors="replace"))):
        pairs = _ATTRIBUTE.findall(element[2])
        yield element[1], {key: unescape(double or single) for key, double, single in pairs}


def _registers(
    fetch: Callable[[str], bytes], name: str, seen: set[str]
) -> Iterator[dict[str, str]]:
    if name in seen or len(seen) > _MOST_FILES or not re.fullmatch(r"[\w./-]+", name):
        return
    seen.add(name)
    for tag, attributes in elements(fetch(name)):
        if tag == "reg":
            yield attributes
        elif tag == "xi:include":
            yield from _registers(fetch, attributes.get("href", ""), seen)


def described_registers(fetch: Callable[[str], bytes]) -> list[Register]:
    numbered, number = {}, -1
    try:
        for attributes in _registers(fetch, "target.xml", set()):
            number = int(attributes.get("regnum", number + 1))
            numbered[number] = attributes["name"], int(attributes["bitsize"]) // 8
            limits.REGISTERS.check(len(numbered))
    except limits.PastLimit:
        raise
    except (KeyError, ValueError) as error:
        raise FormatError("its target description is damaged") from error
    registers, offset = [], 0
    for number, (name, size) in sorted(numbered.items()):
        registers.append(Register(name, number, offset, size))
        offset += size
    return registers


def assumed_registers(packet_size: int) -> list[Register]:
    """For a stub with no description, by the bytes in its `g` packet. Empty if those tell none."""
    for arch in ARCHES.values():
        habits, word = debugging_on(arch), arch.word
        if any(packet_size == count * word for count in habits.undescribed_counts):
            return [Register(name, n, n * word, word) for n, name in enumerate(habits.undescribed)]
    return []


def arch_of(registers: list[Register], order: ByteOrder, word: int) -> Arch:
    """The architecture whose general registers these are. `word` is that of the program."""

    def slots(arch: Arch) -> set[int]:
        may_be_wide = arch.word == word and debugging_on(arch).has_wide_registers
        fitting = (r for r in registers if r.size == arch.word or (may_be_wide and r.size == 8))
        return {slot for r in fitting if (slot := arch.slot_named(r.name)) is not None}

    def has_all(arch: Arch) -> bool:
        needed = {*arch.preserved, *arch.links, arch.sp, arch.pc}
        return arch.order == order and slots(arch) >= needed

    # PowerPC has a register of every name that ARM or MIPS has, and more.
    options = filter(has_all, ARCHES.values())
    found = max(options, key=lambda arch: (len(slots(arch)), arch.word == word), default=None)
    if found is None:
        raise FormatError("it describes no architecture that unspool knows")
    return found
