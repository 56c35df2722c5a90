"""From Capstone's text to objdump's, which has values in hexadecimal and offsets in decimal.

add x0, x1, #8              add x0, x1, #0x8
ldr x0, [sp, #0x10]         ldr x0, [sp, #16]
"""

import re

from unspool.arch.model import Arch, names
from unspool.arch.notation import NUMBER, Notation, Printed, in_decimal

_MAY_BRANCH = re.compile(r"(b|bl|bc?\.\w+|bl?r\w*|[ct]bn?z|e?ret\w*|udf|hlt)\b")
_NAMES_ADDRESS = re.compile(r"(b|bl|bc?\.\w+|[ct]bn?z|adrp?|ldr|ldrsw|prfm)$")
_HEXADECIMAL = names("""
    mov movk movz movn movi mvni add adds sub subs cmp cmn and ands orr eor tst bic ccmp ccmn svc
    fccmp fccmpe    brk hlt hvc smc hint addg subg msr
""")
_LOGICAL = names("and orr eor")  # SVE has its other immediates in decimal
_IMMEDIATE = re.compile(rf"(?<![a-z] )#({NUMBER})(?![\d.])")  # not the amount of a shift
_WRAPPED = re.compile(r"#(\d{20})$")  # a negative offset, which Capstone 5 has as unsigned
_FLOAT = re.compile(r"#(-?\d+\.\d+(e[-+]\d+)?)")
_BRANCHES = {"b.hs": "b.cs", "b.lo": "b.cc"}
_CARRIES = {"hs": "cs", "lo": "cc"}


def _spell(printed: Printed) -> str | None:
    mnemonic, operands, _, _ = printed
    if not mnemonic:
        return None
    operands = operands.lower()  # Capstone 6 has system registers in capitals
    if "[" not in operands and _NAMES_ADDRESS.match(mnemonic):
        rest, comma, address = operands.rpartition(", ")
        operands = f"{in_decimal(rest)}{comma}{int(address.lstrip('#'), 0) % (1 << 64):#x}"
    elif (
        "#" in operands
        and mnemonic in _HEXADECIMAL
        and (operands[:1] != "z" or mnemonic in _LOGICAL)
    ):
        mask = (1 << _width(operands.partition(",")[0])) - 1
        operands = _IMMEDIATE.sub(
            lambda found: f"#{_value(found[1]) & mask:#x}", in_decimal(operands)
        )
    elif mnemonic == "fmov":
        operands = _FLOAT.sub(lambda found: f"#{float(found[1]):.18e}", operands)
    elif wrapped := _WRAPPED.search(operands := in_decimal(operands)):
        operands = f"{operands[: wrapped.start()]}#{int(wrapped[1]) - (1 << 64)}"
    if mnemonic == "mov" and _is_needless_orr(printed.code, operands):
        to, value = operands.split(", ")
        return f"orr {to}, {to[0]}zr, {value}"
    if mnemonic[1:5] == "shll" and operands.endswith("#0"):
        mnemonic, operands = mnemonic.replace("shll", "xtl"), operands.removesuffix(", #0")
    if mnemonic.startswith("f") and operands.startswith("z"):
        operands = re.sub(r", (?=\d\.\d$)", ", #", operands)
    if "{" in operands:
        operands = _register_list(operands.replace("{ ", "{").replace(" }", "}"))
    if operands[-2:] in _CARRIES:
        operands = operands[:-2] + _CARRIES[operands[-2:]]
    return f"{_BRANCHES.get(mnemonic, mnemonic)} {operands}".rstrip()


def _is_needless_orr(code: bytes, operands: str) -> bool:
    """An `orr` is called `mov` only if no `movz` or `movn` could do the same. Go writes such."""
    if int.from_bytes(code, "little") >> 23 & 0xFF != 0x64 or "sp" in operands:
        return False
    bits, value = _width(operands), int(operands.rpartition("#")[2], 16)
    halves = [value >> shift & 0xFFFF for shift in range(0, bits, 16)]
    return max(halves.count(0), halves.count(0xFFFF)) >= len(halves) - 1


def _width(register: str) -> int:
    if register.startswith("z"):
        return {"b": 8, "h": 16, "s": 32}.get(register[-1], 64)
    return 32 if register.startswith("w") else 64


def _value(number: str) -> int:
    return int(number, 16 if "x" in number else 10)


def _register_list(operands: str) -> str:
    """Three or four registers are written as a range."""
    return re.sub(r"\{([\w.]+)(?:, [\w.]+){1,2}, ([\w.]+)\}", r"{\1-\2}", operands)


def notation(arch: Arch, mode: int) -> Notation:
    return Notation(
        architecture=("ARM64", "AARCH64"),
        modes=(),
        spell=_spell,
        may_branch=_MAY_BRANCH,
        directives={4: ".word", 2: ".short"},
        unknown={4: ".inst"},
    )
