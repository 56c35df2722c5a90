"""The pointers that the loader has put among a program's constants, worked out from its files."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from unspool.binary.symbols import dynamic_values
from unspool.diagnosis.process import Image
from unspool.memo import Memo
from unspool.modules.analysed import AnalysedBinary

_VARIABLES = ".data", ".sdata", ".bss", ".sbss"


class _Place(NamedTuple):
    image: Image
    address: int  # at run time


def _copy_at(image: Image, address: int) -> str | None:
    """The name of a library's variable, such as a vtable, that the loader has copied here."""
    if not (variable := image.binary.variables.at(address - image.bias)):
        return None
    relocation = image.binary.relocations.at(variable.address)
    is_copy = relocation and relocation.symbol and relocation.value == variable.address
    return variable.name if is_copy else None


class Relocated:
    def __init__(
        self, image_at: Callable[[int], Image | None], images: Callable[[], Iterable[Image]]
    ) -> None:
        self._image_at, self._images = image_at, images
        self._values = Memo[AnalysedBinary, dict[str, list[int]]](lambda b: dynamic_values(b.elf))

    def is_variable(self, address: int) -> bool:
        image = self._image_at(address)
        sections = image.binary.elf.sections if image else ()
        holders = (each for each in sections if image and each.holds(address - image.bias))
        return any(each.name in _VARIABLES for each in holders)

    def word(self, address: int) -> int | None:
        if not (image := self._image_at(address)):
            return None
        if name := _copy_at(image, address):
            offset = address - (image.address_of(name) or 0)
            if not (original := self._exported(name, image)):
                return None
            image, address = original.image, original.address + offset
        binary, place = image.binary, address - image.bias
        in_file = binary.read_pointer(place)
        if got := binary.got:  # the loader fills it, though it has no relocations
            if place in got.constants:
                return image.bias + got.word_at(place)
            if place in got.global_slots:
                symbol = got.symbol_at(place)
                return self._address(image, symbol.name, symbol.value)
        if not (relocation := binary.relocations.at(place)):
            return in_file
        if not relocation.symbol:
            return image.bias + (relocation.addend or in_file or 0)
        addend = (in_file or 0) if relocation.addend is None else relocation.addend
        found = self._address(image, relocation.symbol, relocation.value)
        return None if found is None else found + addend

    def _address(self, image: Image, symbol: str, own_value: int | None) -> int | None:
        if own_value:
            return image.bias + own_value
        return found.address if (found := self._exported(symbol, image)) else None

    def _exported(self, name: str, importer: Image) -> _Place | None:
        """Where another file defines a symbol."""
        for image in (each for each in self._images() if each != importer):
            for value in filter(None, self._values[image.binary].get(name, ())):
                if not _copy_at(image, image.bias + value):
                    return _Place(image, image.bias + value)
        return None
