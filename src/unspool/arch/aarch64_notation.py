"""From Capstone's text to objdump's."""

import re

from unspool.arch.model import Arch
from unspool.arch.notation import Notation, Printed


def _spell(printed: Printed) -> str | None:
    return f"{printed.mnemonic} {printed.operands}".strip() or None


def notation(arch: Arch, mode: int) -> Notation:
    return Notation(
        architecture=("ARM64", "AARCH64"),
        modes=(),
        spell=_spell,
        may_branch=re.compile(r"b|cb|tb|e?ret|udf|hlt"),
        directives={4: ".word", 1: ".byte"},
        syntax=(),
    )
