"""From Capstone's text to objdump's."""

import re

from unspool.arch.model import Arch
from unspool.arch.notation import Notation, Printed


def _spell(printed: Printed) -> str | None:
    return f"{printed.mnemonic} {printed.operands}".strip() or None


def notation(arch: Arch, mode: int) -> Notation:
    return Notation(
        architecture=("RISCV",),
        modes=(f"RISCV{8 * arch.word}", "RISCVC"),
        spell=_spell,
        may_branch=re.compile(r"(c\.)?(b|j|ret|ebreak|unimp)"),
        directives={4: ".word", 2: ".short", 1: ".byte"},
        syntax=(),
    )
