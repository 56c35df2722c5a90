"""From Capstone's text to objdump's, where a compressed instruction has the name of its full form.

c.addi sp, -0x10            addi sp,sp,-16
c.beqz a0, 0x12             beqz a0,0x1a4
"""

import re
from functools import partial

from unspool.arch.instruction import direct
from unspool.arch.model import Arch, names
from unspool.arch.notation import Notation, Printed, in_decimal

_MAY_BRANCH = re.compile(r"b(eq|ne|lt|ge|gt|le)|j|ret|ebreak|unimp")
_RELATIVE = re.compile(r"(b(eq|ne|lt|ge|gt|le)[uz]?|j|jal)$")
# These write their first operand and read it too.
_TWO_OPERANDS = names("addi addiw addi16sp add addw sub subw and andi or xor slli srli srai")
_FULL_FORMS = {"addi16sp": "addi", "addi4spn": "addi"}
_HEXADECIMAL = names("lui auipc slli srli srai slliw srliw sraiw")


def _by_encoding(table: str) -> dict[int, str]:
    return {int(bits, 16): name for name, bits in re.findall(r"(\S+) (\S+)", table)}


# Zba, Zbb, Zbs and Zicond, which Capstone 5 lacks: each encoding with 0 for its operands.
_ON_ONE_REGISTER = _by_encoding("""
    clz 60001013      ctz 60101013      cpop 60201013     sext.b 60401013   sext.h 60501013
    clzw 6000101b     ctzw 6010101b     cpopw 6020101b    orc.b 28705013    zext.w 0800003b
    zext.h 08004033   zext.h 0800403b   rev8 69805013     rev8 6b805013
""")
_ON_TWO_REGISTERS = _by_encoding("""
    sh1add 20002033   sh2add 20004033   sh3add 20006033   add.uw 0800003b
    sh1add.uw 2000203b   sh2add.uw 2000403b   sh3add.uw 2000603b
    andn 40007033     orn 40006033      xnor 40004033
    min 0a004033      minu 0a005033     max 0a006033      maxu 0a007033
    rol 60001033      ror 60005033      rolw 6000103b     rorw 6000503b
    bclr 48001033     bext 48005033     binv 68001033     bset 28001033
    czero.eqz 0e005033   czero.nez 0e007033
""")
_WITH_A_COUNT = _by_encoding("""
    rori 60005013     roriw 6000501b    slli.uw 0800101b
    bclri 48001013    bexti 48005013    binvi 68001013    bseti 28001013
""")


def _spell(arch: Arch, printed: Printed) -> str | None:
    mnemonic, text, code, address = printed
    if not mnemonic:
        return _bit_manipulation(int.from_bytes(code, "little"), arch) if len(code) == 4 else None
    operands = in_decimal(text).split(", ")
    if mnemonic.startswith("c."):
        mnemonic = mnemonic[2:]
        if mnemonic in _TWO_OPERANDS:
            operands.insert(0, operands[0])
        mnemonic = _FULL_FORMS.get(mnemonic) or mnemonic.removesuffix("sp")
    if _RELATIVE.match(mnemonic):
        # Capstone 5 gives the distance and 6 the address, so our own decoder is asked.
        decoded = arch.isa.decoder(arch).instruction(arch, code.ljust(4, b"\0"), address)
        operands[-1] = hex((direct(decoded.target if decoded else None) or 0) & arch.address_mask)
    elif mnemonic in _HEXADECIMAL:
        operands[-1] = hex(int(operands[-1]))
    elif mnemonic.startswith("csr"):
        mnemonic = mnemonic.removesuffix("i")
    match mnemonic, *operands:
        case "jr", "ra":
            return "ret"
        case "jalr", link, base, offset:
            target = base if offset == "0" else f"{offset}({base})"
            return {"zero": "jr ", "ra": "jalr "}.get(link, f"jalr {link},") + target
        case "addi", to, "zero", value:
            return f"li {to},{value}"
        case "mv", to, "zero" if len(code) == 4:
            return f"li {to},0"
        case "addiw", to, source, "0":
            return f"sext.w {to},{source}"
        case "andi", to, source, "255":
            return f"zext.b {to},{source}"
    return f"{mnemonic} {','.join(operands)}".rstrip()


def _bit_manipulation(word: int, arch: Arch) -> str | None:
    to, first, second = (arch.isa.registers[word >> shift & 31] for shift in (7, 15, 20))
    if name := _ON_ONE_REGISTER.get(word & 0xFFF0707F):
        return f"{name} {to},{first}"
    if name := _ON_TWO_REGISTERS.get(word & 0xFE00707F):
        return f"{name} {to},{first},{second}"
    if name := _WITH_A_COUNT.get(word & 0xFC00707F):
        return f"{name} {to},{first},{word >> 20 & 63:#x}"
    return None


def notation(arch: Arch, mode: int) -> Notation:
    return Notation(
        architecture=("RISCV",),
        modes=(f"RISCV{8 * arch.word}", "RISCVC", "RISCV_C", "RISCV_FD", "RISCV_A", "RISCV_V"),
        spell=partial(_spell, arch),
        may_branch=_MAY_BRANCH,
        directives={4: ".word", 2: ".short"},
        unknown={4: ".4byte", 2: ".2byte"},
    )
