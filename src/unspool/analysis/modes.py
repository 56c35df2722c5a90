"""Which instruction set some code is in, where there are two and bit 0 of a pointer says which."""

from unspool.analysis.decoder import FileDecoder
from unspool.binary.image import Binary
from unspool.rule import Place

_SAMPLE = 32  # bytes, by which the instruction set is judged


class Modes:
    def __init__(self, binary: Binary, decoder: FileDecoder) -> None:
        self._binary, self._arch, self._decoder = binary, binary.arch, decoder
        self.has_two = bool(binary.arch.isa.thumb_flag)

    def pointers_to(self, place: Place) -> tuple[int, ...]:
        """In each instruction set that it can be in, the likelier first."""
        if place.thumb is not None or not self.has_two:
            return (place.address | bool(place.thumb),)
        return self._by_bytes(place.address | 1)

    def at_gap(self, address: int, before: bool | None) -> int:
        """A pointer to code that nothing leads to. `before` is the mode of the code before it."""
        if mark := self._binary.symbols.mark_at(address):
            return address | (mark != "a")
        return self._by_bytes(address | (before is not False))[0]

    def _by_bytes(self, hinted: int) -> tuple[int, ...]:
        code = self._decoder.code(hinted & self._arch.code_mask, _SAMPLE)
        return self._arch.isa.modes(self._arch, code, hinted)

    def is_data(self, pointer: int) -> bool:
        """By the mapping symbols; or by two zero bytes, which in Thumb would be a useless move."""
        address = pointer & self._arch.code_mask
        if self.has_two and self._decoder.code(address, 2) == b"\0\0":
            instruction = self._decoder.at(pointer)
            # ARM's `mov r0, #0` begins with them too.
            if pointer != address or not instruction or instruction.predicate is not None:
                return True
        return self._binary.symbols.mark_at(address) == "d"
