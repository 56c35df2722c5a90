"""A binary's instructions, by code pointer."""

from unspool.arch.instruction import Flow, Instruction
from unspool.arch.model import signed
from unspool.binary.image import Binary

_BLOCK = 4096
_LONGEST_INSTRUCTION = 16
_LONGEST_TABLE = 2048  # that is part of an instruction
_FEWEST_CASES, _FURTHEST_CASE = 3, 1 << 16
_REMEMBERED = 200_000


class Decoder:
    def __init__(self, binary: Binary) -> None:
        from unspool.code.lift import lifter  # pypcode is optional, and slow to import

        self._binary, self._arch, self._lifter = binary, binary.arch, lifter
        self._blocks: dict[int, bytes] = {}
        self._decoded: dict[int, Instruction | None] = {}

    def code(self, address: int, size: int = _LONGEST_TABLE) -> bytes:
        """Up to `size` bytes; none if `address` is not in code."""
        start = address - address % _BLOCK
        for segment in self._binary.code_segments:
            if 0 <= address - segment.address < segment.file_size:
                start = max(start, segment.address)
                if start not in self._blocks:
                    data = self._binary.read(start, _BLOCK + _LONGEST_TABLE)
                    self._blocks[start] = data + bytes(_LONGEST_INSTRUCTION)
                return self._blocks[start][address - start : address - start + size]
        return b""

    def at(self, pointer: int) -> Instruction | None:
        """None for what cannot be an instruction."""
        if pointer not in self._decoded:
            if len(self._decoded) > _REMEMBERED:
                self._decoded.clear()
                self._blocks.clear()
            self._decoded[pointer] = self._decode(pointer)
        return self._decoded[pointer]

    def _screen(self, pointer: int) -> Instruction | tuple[bytes, int | None] | None:
        arch, address = self._arch, pointer & self._arch.code_mask
        code = self.code(address)
        if len(code) < _LONGEST_INSTRUCTION or address % arch.decoding.alignment:
            return None
        return arch.decoding.screen(arch, code, pointer)

    def _decode(self, pointer: int) -> Instruction | None:
        arch, screened = self._arch, self._screen(pointer)
        if screened is None or isinstance(screened, Instruction):
            return screened
        code, predicate = screened[0][:_LONGEST_INSTRUCTION], screened[1]
        found = self._lifter(arch, pointer & ~arch.code_mask & 1).lift(code, pointer)
        found = found or arch.decoding.unlifted(arch, code)
        if found and found.flow is Flow.JUMP and arch.links and not (found.target and not found.target[0]):
            found = self._with_inline_table(found, pointer, skip=predicate is not None)
        return found._replace(predicate=predicate) if found and predicate is not None else found

    def _with_inline_table(self, jump: Instruction, pointer: int, skip: bool) -> Instruction:
        """ARM and PowerPC put a switch's table after its jump: offsets from the table, or addresses.

        No instruction of theirs reads as so small a number. The table ends at its nearest case.
        """
        arch = self._arch
        table = (pointer & arch.code_mask) + jump.size + 4 * skip + 3 & ~3
        code, cases, end = self.code(table), list[int](), _LONGEST_TABLE
        while (at := 4 * len(cases)) + 4 <= min(end, len(code)):
            word = int.from_bytes(code[at : at + 4], arch.order)
            distance = min(signed(word, 32), word - table, key=abs)
            if abs(distance) > _FURTHEST_CASE or 0 <= distance < at + 4:
                break
            if (table + distance & arch.code_mask) % arch.decoding.alignment:
                break
            cases.append(table + distance)
            end = min(end, distance) if distance > 0 else end
        if len(cases) < _FEWEST_CASES or not all(self.code(case, 1) for case in cases):
            return jump
        return jump._replace(literals=((table, 4 * len(cases)),), cases=tuple(dict.fromkeys(cases)))

    def text(self, pointer: int) -> str | None:
        """The disassembly, if the lifter may see the instruction."""
        arch, screened = self._arch, self._screen(pointer)
        if screened is None or isinstance(screened, Instruction):
            return None
        code = self.code(pointer & arch.code_mask, _LONGEST_INSTRUCTION)
        return self._lifter(arch, pointer & ~arch.code_mask & 1).disassemble(code, pointer)

    def pointers_to(self, pointer: int) -> tuple[int, ...]:
        """Where nothing states the instruction set: each, the likelier first. Bit 0 is a hint."""
        code = self.code(pointer & self._arch.code_mask, 32)
        return self._arch.decoding.modes(self._arch, code, pointer)
