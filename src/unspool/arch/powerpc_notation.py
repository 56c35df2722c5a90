"""From Capstone's text to objdump's, which has no spaces and only addresses in hexadecimal.

stwu r1, -0x10(r1)          stwu r1,-16(r1)
rldicl r0, r0, 0x3e, 2      srdi r0,r0,2
xxlor v2, v28, v28          xxmr vs34,vs60
"""

import re
from functools import partial

from unspool.arch.model import Arch, signed
from unspool.arch.notation import Notation, Printed, in_decimal

_MAY_BRANCH = re.compile(r"b|t[wdr]|attn|rfi")
_PREFIX, _CONDITIONAL_BRANCH, _BRANCH, _BRANCH_TO_REGISTER = 1, 16, 18, 19  # primary opcodes
_BCLR = 0x4C000020  # and `bcctr`, but for one bit
_NO_COUNTER, _NO_CONDITION, _ALWAYS = 4, 16, 20  # among a conditional branch's options
_TESTS = ("ge", "le", "ne", "ns"), ("lt", "gt", "eq", "so")  # that a bit is clear, or set
_HINTS = "", "", "-", "+"
# VSX has 64 registers, which are the floating-point ones and then AltiVec's.
_USES_VSX = re.compile(r"x[xv]|xs(?!\w*qp)|(l|st)x(v|s\w+x$)|mtvsr(dd|ws)|mfvsrld")
_HALF_OF_VSX = re.compile(r"\b([fv])(\d+)")
_CONDITION_BIT = re.compile(r"\bcr(\d)(lt|gt|eq|un)")
_SPECIAL_REGISTERS = {"13": "uamr", "256": "vrsave"}
_OF_ONE_SOURCE = {
    "or": "mr",
    "nor": "not",
    "xxlor": "xxmr",
    "xxlnor": "xxlnot",
    "vor": "vmr",
    "vnor": "vnot",
}
_RENAMED = {"sync": "hwsync", "tbegin. 0": "tbegin.", "tend. 0": "tend."}

# Power10's prefixed loads and stores, which Capstone 5 lacks: the name and the kind of register,
# by the type of the prefix and the opcode that follows it.
_PREFIXED = {
    0: {41: "plwa r", 42: "plxsd v", 43: "plxssp v", 46: "pstxsd v", 47: "pstxssp v", 57: "pld r"}
    | {50: "plxv vs", 51: "plxv vs", 54: "pstxv vs", 55: "pstxv vs", 61: "pstd r"},
    2: {32: "plwz r", 34: "plbz r", 36: "pstw r", 38: "pstb r", 40: "plhz r", 42: "plha r"}
    | {44: "psth r", 48: "plfs f", 50: "plfd f", 52: "pstfs f", 54: "pstfd f", 14: "paddi r"},
}
_VECTOR_ARITHMETIC = {0x1C9: "vmulld"} | {
    first + (signed_bit << 8) + (wide << 6): f"{stem}{'us'[signed_bit]}{'wd'[wide]}"
    for stem, first in (("vdiv", 0x08B), ("vmulh", 0x289), ("vmod", 0x68B))
    for signed_bit in (0, 1)
    for wide in (0, 1)
}
_SPLATS = {2: "xxspltidp", 3: "xxspltiw"}
_SET_BY_CONDITION = {384: "setbc", 416: "setbcr", 448: "setnbc", 480: "setnbcr"}


def _spell(arch: Arch, printed: Printed) -> str | None:
    mnemonic, text, code, _ = printed
    if len(code) not in (4, 8):
        return None
    word, *rest = arch.instruction_words(code)
    if not mnemonic or word >> 26 == _PREFIX:
        return _prefixed(word, *rest) if rest else _newer(word)
    if word >> 26 in (_CONDITIONAL_BRANCH, _BRANCH) or word & 0xFC0003FE == _BCLR:
        return _branch(word, printed.address, arch.address_mask)
    text = _CONDITION_BIT.sub(lambda bit: _condition(int(bit[1]), bit[2]), in_decimal(text))
    if _USES_VSX.match(mnemonic):
        text = _HALF_OF_VSX.sub(lambda half: f"vs{int(half[2]) + 32 * (half[1] == 'v')}", text)
    stem = mnemonic.removesuffix(".")
    name, *operands = _extended(stem, *text.strip().split(", "))
    whole = f"{name}{mnemonic[len(stem) :]} {','.join(operands)}".rstrip()
    return _RENAMED.get(whole, whole)


def _condition(field: int, bit: str) -> str:
    return f"4*cr{field}+" * bool(field) + bit.replace("un", "so")


def _numbered_condition(number: int) -> str:
    return _condition(number >> 2, ("lt", "gt", "eq", "so")[number & 3])


def _branch(word: int, address: int, mask: int) -> str:
    """From its bits, as Capstone 5 misnames some, and 6 has few of their extended mnemonics."""
    opcode, options, bit = word >> 26, word >> 21 & 31, word >> 16 & 31
    if opcode == _BRANCH_TO_REGISTER:
        suffix, target = ("ctr" if word & 0x400 else "lr") + "l" * (word & 1), []
    else:
        distance = signed(word & ~3, 26 if opcode == _BRANCH else 16)
        suffix = "l" * (word & 1) + "a" * (word >> 1 & 1)
        target = [hex(distance + (0 if word & 2 else address) & mask)]
    if opcode == _BRANCH or (options == _ALWAYS and not target):
        name, operands = f"b{suffix}", target
    elif options & _ALWAYS == _ALWAYS:
        name, operands = f"bc{suffix}", [str(options), _numbered_condition(bit), *target]
    elif options & _NO_COUNTER:
        hint = _HINTS[options & 3] or "+" * (options & 3 == 1 and not target)
        name = f"b{_TESTS[options >> 3 & 1][bit & 3]}{suffix}{hint}"
        operands = [f"cr{bit >> 2}", *target] if bit >> 2 else target
    elif options & _NO_CONDITION:
        hint = _HINTS[options >> 2 & 2 | options & 1]
        name, operands = f"bd{'z' if options & 2 else 'nz'}{suffix}{hint}", target
    else:
        name = f"bd{'z' if options & 2 else 'nz'}{'ft'[options >> 3 & 1]}{suffix}"
        operands = [_numbered_condition(bit), *target]
    return f"{name} {','.join(operands)}".rstrip()


def _extended(*instruction: str) -> tuple[str, ...]:
    """The extended mnemonic that objdump prefers, with its operands."""
    match instruction:
        case name, to, first, second if first == second and name in _OF_ONE_SOURCE:
            return _OF_ONE_SOURCE[name], to, first
        case "rldicl", to, source, shift, first if int(shift) + int(first) == 64:
            return "srdi", to, source, first
        case "rldicr", to, source, "0", last:
            return "clrrdi", to, source, str(63 - int(last))
        case "rldicr", to, source, shift, last if int(shift) + int(last) == 63:
            return "sldi", to, source, shift
        case "rlwinm", to, source, "0", "0", last:
            return "clrrwi", to, source, str(31 - int(last))
        case "rlwinm", to, source, shift, "0", last if int(shift) + int(last) == 31:
            return "slwi", to, source, shift
        case "rlwinm", to, source, shift, first, "31" if int(shift) + int(first) == 32:
            return "srwi", to, source, first
        case "isel", to, first, second, ("lt" | "gt" | "eq") as bit:
            return f"isel{bit}", to, first, second
        case ("mtvsrd" | "mtvsrwa" | "mtvsrwz") as name, to, source:
            return name.replace("vsr", "fpr" if _half(to)[0] == "f" else "vr"), _half(to), source
        case ("mfvsrd" | "mfvsrwz") as name, to, source:
            return (
                name.replace("vsr", "fpr" if _half(source)[0] == "f" else "vr"),
                to,
                _half(source),
            )
        case "mtspr", number, source if number in _SPECIAL_REGISTERS:
            return f"mt{_SPECIAL_REGISTERS[number]}", source
        case "mfspr", to, number if number in _SPECIAL_REGISTERS:
            return f"mf{_SPECIAL_REGISTERS[number]}", to
        case "mtfsfi", field, *rest:
            return "mtfsfi", field.removeprefix("cr"), *rest
        case ("sub" | "subc") as name, to, first, second:
            return name.replace("sub", "subf"), to, second, first
        case "mtcrf", "255", source:
            return "mtcr", source
        case "mtfsf", fields, source, whole, "0":
            return "mtfsf", fields, source, whole
        case ("dcbt" | "dcbtst") as name, base, index:
            return f"{name}ct", base, index
    return instruction


def _half(register: str) -> str:
    """A register of VSX by its older name."""
    if not register.startswith("vs"):
        return register
    upper, number = divmod(int(register[2:]), 32)
    return f"{'fv'[upper]}{number}"


def _newer(word: int) -> str | None:
    """What C libraries and compilers use of Power9 and Power10, and Capstone 5 lacks."""
    opcode, first, second = word >> 26, word >> 21 & 31, word >> 16 & 31
    if word & ~0xFE0 == 0x44000001:
        return f"scv {word >> 5 & 127}"
    if opcode == 6 and word & 15 < 2:
        name, pair = "stxvp" if word & 1 else "lxvp", (first & 30) + 32 * (first & 1)
        return f"{name} vs{pair},{signed(word & ~15, 16)}({_base(second)})"
    if opcode == 4 and (name := _VECTOR_ARITHMETIC.get(word & 0x7FF, "")):
        return f"{name} v{first},v{second},v{word >> 11 & 31}"
    if opcode == 31 and (name := _SET_BY_CONDITION.get(word >> 1 & 1023, "")):
        return f"{name} r{first},{_numbered_condition(second)}"
    return None


def _prefixed(prefix: int, word: int) -> str | None:
    opcode, number, base = word >> 26, word >> 21 & 31, word >> 16 & 31
    if prefix >> 16 == 0x0500 and opcode == 32 and base >> 1 in _SPLATS:
        value = (prefix & 0xFFFF) << 16 | word & 0xFFFF
        return f"{_SPLATS[base >> 1]} vs{number + 32 * (base & 1)},{value}"
    if not (form := _PREFIXED.get(prefix >> 24 & 3, {}).get(opcode)) or prefix >> 21 & 7:
        return None
    offset, from_pc = signed(prefix << 16 | word & 0xFFFF, 34), prefix >> 20 & 1
    if form == "paddi r":
        name = "pla" if from_pc else "paddi" if base else "pli"
        return f"{name} r{number},{f'r{base},' * bool(base)}{offset}"
    number += 32 * (opcode & 1) * form.endswith("vs")
    return f"{form}{number},{offset}" + f"({_base(base)})" * (not from_pc)


def _base(number: int) -> str:
    return f"r{number}" if number else "0"


def notation(arch: Arch, mode: int) -> Notation:
    return Notation(
        architecture=("PPC",),
        modes=(str(8 * arch.word), f"{arch.order.upper()}_ENDIAN", "PWR10"),
        spell=partial(_spell, arch),
        may_branch=_MAY_BRANCH,
        ambiguous=("bc", "bd"),
        directives={4: ".long", 2: ".short"},
    )
