"""Code that is replacing the registers that its frame is found by. See analysis/switching.py."""

from collections.abc import Iterator

from unspool.analysis.formulas import only_if_cfa_is_at
from unspool.arch import Arch
from unspool.binary.image import Binary
from unspool.native.byte_forms import ByteForms
from unspool.rule import CFA, EXPRESSION, Location, Proof, Rule
from unspool.table.form import Table

_LONGEST_SWITCH = 2048  # bytes, of a function that trades one stack for another
_REGISTERS, _WORD = 16, 4  # of ARM


class MaySwitch:
    """Which FDEs hold an instruction that may put the stack pointer on another stack.

    mov 0xa0(%rdi),%rsp         as in setcontext, whose CFI goes on describing the old stack
    """

    def __init__(self, binary: Binary) -> None:
        self._read, self._alignment = binary.read, binary.arch.isa.alignment
        self._forms = ByteForms(binary.arch.isa.replaces_sp)

    def within(self, table: Table) -> bool:
        size = table.end - table.start
        code = self._read(table.start, size) if size <= _LONGEST_SWITCH else b""
        return self._forms.found_in(code, self._alignment)


def _in_block(slot: int) -> Location:
    return Location(CFA, _WORD * (slot - _REGISTERS), load=True)


def is_register_block(arch: Arch, rule: Rule) -> bool:
    """Whether this is the frame of ARM's `_Unwind_RaiseException`, or of one of its kin.

    They push r0 to r15 as one block. In its second phase the unwinder steps that very block from
    frame to frame, so that it comes to hold the return address of some caller far above.
    """
    return (
        arch.abi.exception_index is not None
        and all((slot, _in_block(slot)) in rule.saved for slot in arch.preserved)
        and rule.return_address in (_in_block(arch.pc), _in_block(arch.links[0]))
    )


def register_block_rules(arch: Arch, rule: Rule) -> Iterator[Rule]:
    """One holds while the call fits; the other while the block has its first stack pointer."""
    link = _in_block(arch.links[0])
    untouched = only_if_cfa_is_at(arch, _in_block(arch.sp).offset)
    unless_moved = link._replace(base=EXPRESSION, expression=untouched)
    yield rule._replace(return_address=_in_block(arch.pc), proof=Proof.CERTAIN)
    yield rule._replace(return_address=unless_moved, proof=Proof.POSSIBLE)
