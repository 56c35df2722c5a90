"""A stub's target description: which registers it has, and where they lie in a `g` packet."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from unspool.arch import ARCHES, Arch, ByteOrder
from unspool.errors import FormatError

# Stubs use the `xi` prefix without declaring it, which XML parsers refuse.
_COMMENT = re.compile(r"<!--.*?-->", re.S)
_ELEMENT = re.compile(r"<(reg|xi:include)\s([^>]*)>")
_ATTRIBUTE = re.compile(r"""([\w-]+)\s*=\s*["']([^"']*)""")
_MOST_FILES = 64


class Register(NamedTuple):
    name: str
    offset: int  # in bytes
    size: int


def _elements(fetch: Callable[[str], bytes], name: str, seen: set[str]) -> Iterator[dict[str, str]]:
    if name in seen or len(seen) > _MOST_FILES or not re.fullmatch(r"[\w./-]+", name):
        return
    seen.add(name)
    for tag, text in _ELEMENT.findall(_COMMENT.sub("", fetch(name).decode(errors="replace"))):
        attributes = dict(_ATTRIBUTE.findall(text))
        if tag == "reg":
            yield attributes
        else:
            yield from _elements(fetch, attributes.get("href", ""), seen)


def described_registers(fetch: Callable[[str], bytes]) -> list[Register]:
    numbered, number = {}, -1
    try:
        for attributes in _elements(fetch, "target.xml", set()):
            number = int(attributes.get("regnum", number + 1))
            numbered[number] = attributes["name"], int(attributes["bitsize"]) // 8
    except (KeyError, ValueError) as error:
        raise FormatError("its target description is damaged") from error
    registers, offset = [], 0
    for _, (name, size) in sorted(numbered.items()):
        registers.append(Register(name, offset, size))
        offset += size
    return registers


def arch_of(registers: list[Register], order: ByteOrder) -> Arch:
    """The architecture whose general registers these are."""

    def has_all(arch: Arch) -> bool:
        slots = {arch.slot_named(name) for name, _, size in registers if size == arch.word}
        return arch.order == order and slots >= {*arch.preserved, *arch.links, arch.sp, arch.pc}

    # PowerPC has every register that ARM has.
    found = max(
        filter(has_all, ARCHES.values()), key=lambda arch: len(arch.registers), default=None
    )
    if found is None:
        raise FormatError("it describes no architecture that unspool knows")
    return found
