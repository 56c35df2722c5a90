"""From Capstone's text to objdump's."""

import re

from unspool.arch.model import Arch
from unspool.arch.notation import Notation, Printed


def _spell(printed: Printed) -> str | None:
    return f"{printed.mnemonic} {printed.operands}".strip() or None


def notation(arch: Arch, mode: int) -> Notation:
    return Notation(
        architecture=("PPC",),
        modes=(str(8 * arch.word), arch.order.upper() + "_ENDIAN"),
        spell=_spell,
        may_branch=re.compile(r"b|t[wdr]|attn|rfi"),
        directives={4: ".long", 1: ".byte"},
        syntax=(),
    )
