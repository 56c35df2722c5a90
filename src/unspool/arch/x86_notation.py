"""From Capstone's text to objdump's."""

import re

from unspool.arch.model import Arch
from unspool.arch.notation import Notation, Printed


def _spell(printed: Printed) -> str | None:
    return f"{printed.mnemonic} {printed.operands}".strip() or None


def notation(arch: Arch, mode: int) -> Notation:
    return Notation(
        architecture=("X86",),
        modes=(str(8 * arch.word),),
        spell=_spell,
        may_branch=re.compile(r"(\w+ )?(l?j|l?call|[il]?ret|loop|ud|hlt|int|xbegin|sys)"),
        directives={1: ".byte"},
        syntax=("ATT",),
    )
