"""The register that holds one address throughout a binary: PowerPC's TOC pointer, or a gp."""

from weakref import WeakKeyDictionary

from unspool.analysis.analysis import Analysis
from unspool.analysis.decoder import Decoder
from unspool.analysis.formulas import substituted
from unspool.arch.instruction import Expression, Flow, constant, direct
from unspool.binary.image import Binary
from unspool.binary.plt_bounds import got_pointer

_START_UP = 8  # instructions from the entry point, within which a program sets it
_known = WeakKeyDictionary[Analysis, dict[int, Expression | None]]()


def global_pointer(analysis: Analysis) -> dict[int, Expression | None]:
    """Its value by its slot. Empty if there is none, or the file does not tell."""
    binary, arch = analysis.binary, analysis.binary.arch
    if binary.got and not binary.got.is_the_only_one:
        return {}
    if arch.abi.global_pointer and analysis not in _known:
        slot = arch.slots[arch.abi.global_pointer]
        value = got_pointer(binary) or _set_at_entry(binary, analysis.decoder, slot)
        _known[analysis] = {slot: constant(value & arch.address_mask)} if value else {}
    return _known.get(analysis, {})


def _set_at_entry(binary: Binary, decoder: Decoder, slot: int) -> int | None:
    """As by `_start: jal load_gp` and `load_gp: auipc gp, 2; addi gp, gp, 0x1c0`."""
    pointer, registers = binary.entry_point, dict[int, Expression | None]()
    for _ in range(_START_UP if binary.can_be_started else 0):
        if not pointer or not (step := decoder.at(pointer)) or step.conditional:
            break
        target = direct(substituted(step.target, registers))
        registers |= {to: substituted(value, registers) for to, value in step.writes}
        pointer = pointer + step.size if step.flow is Flow.NEXT else target
    return direct(registers.get(slot))
