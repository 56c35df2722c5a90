"""The tables that ARM and PowerPC compilers put in the code, just after a switch's jump."""

from unspool.arch.instruction import Instruction
from unspool.arch.model import Arch, JumpTable, signed

_FEWEST_CASES, _FURTHEST_CASE = 3, 1 << 16


def word_table(
    arch: Arch, jump: Instruction, before: bytes, code: bytes, pointer: int
) -> JumpTable | None:
    """Offsets from the table, or addresses. No instruction reads as so small a number."""
    address = pointer & arch.code_mask
    # A conditional jump is followed by the branch to the default case.
    table = address + jump.size + 4 * (jump.predicate is not None) + 3 & ~3
    code, cases = code[table - address :], list[int]()
    end = len(code)
    while (at := 4 * len(cases)) + 4 <= end:
        word = int.from_bytes(code[at : at + 4], arch.order)
        distance = min(signed(word, 32), word - table, key=abs)
        if abs(distance) > _FURTHEST_CASE or 0 <= distance < at + 4:
            break
        if (table + distance & arch.code_mask) % arch.isa.alignment:
            break
        cases.append(table + distance)
        end = min(end, distance) if distance > 0 else end
    return JumpTable(table, 4 * len(cases), tuple(cases)) if len(cases) >= _FEWEST_CASES else None
