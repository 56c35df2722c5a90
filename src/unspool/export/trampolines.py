"""The signal trampolines in a binary, each with the Rules by which another tool can cross it."""

import re
from collections.abc import Iterator

from unspool.arch.instruction import Flow
from unspool.export.rows import Described
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place
from unspool.rules.signal import trampoline_rule


def trampolines(binary: AnalysedBinary) -> list[Described]:
    arch, found = binary.arch, list[Described]()
    sizes = {
        b"".join(each.instructions): [len(code) for code in each.instructions]
        for each in arch.platform.trampolines
    }
    for start, code in _matches(binary, re.compile(b"|".join(map(re.escape, sizes)))):
        starts = [start + sum(sizes[code][:count]) for count in range(len(sizes[code]))]
        rules = [trampoline_rule(arch, binary.read, Place(at, interrupted=True)) for at in starts]
        if start % arch.isa.alignment == 0 and all(rules):
            starts[0] -= _can_spare_byte_before(binary, start)
            found.append(Described(starts, list(filter(None, rules)), start + len(code)))
    return found


def _matches(binary: AnalysedBinary, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, bytes]]:
    for start, end in binary.starts.areas:
        for match in pattern.finditer(binary.read(start, end - start)):
            yield start + match.start(), match[0]


def _can_spare_byte_before(binary: AnalysedBinary, start: int) -> bool:
    """A tool takes the trampoline's start for a return address, and so looks one byte before it.

    C libraries put a `nop` there for that reason. Without one, the byte can be needed: as the end
    of a call, or as the whole of x86's `ret`.
    """
    if not binary.is_code(start - 1) or binary.starts.call_before(start):
        return False
    is_aligned = (start - 1) % binary.arch.isa.alignment == 0
    before = binary.decoder.at(start - 1) if is_aligned else None
    return not (before and before.flow is Flow.RETURN)
