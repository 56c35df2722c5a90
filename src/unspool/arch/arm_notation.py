"""ARM and Thumb, from Capstone's text to objdump's.

bhs #0x1a4                  bcs.n 0x1a4
ldr sb, [r3, #0x10]!        ldr.w r9, [r3, #16]!
"""

import re
from collections.abc import Callable, Iterable
from functools import partial

from unspool.arch.model import Arch, signed
from unspool.arch.notation import Notation, Printed, in_decimal

_IF = "(?:eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le|al)?"
_BRANCH = re.compile(rf"(b|blx?|cbn?z){_IF}(\.w)?$")
_MAY_BRANCH = re.compile(rf"bl?x?{_IF}\b|cbn?z|tb[bh]|udf|\S+ pc,|.*pc\}}")
_CARRY = re.compile(r"(hs|lo)(?=$|\.)")
_CARRIES = {"hs": "cs", "lo": "cc"}
_NAMES = {"sb": "r9", "r10": "sl", "r11": "fp", "r12": "ip"}  # of Capstone 5, and of 6
_OTHER_NAME = re.compile("|".join(_NAMES))

# A pattern for Capstone's text, once its numbers are decimal, and what replaces it.
_Rewrite = tuple[str, str | Callable[[re.Match[str]], str]]

_IN_BOTH: tuple[_Rewrite, ...] = (
    (
        r"^(m(?:rc|cr)\w*) p(\d+), #(\d), (\w+), c(\d+), c(\d+), #(\d)",
        r"\1 \2, \3, \4, cr\5, cr\6, {\7}",
    ),
    (r"^(svc\w*) #", r"\1 "),
    (r"apsr_nzcv$|apsr_nzcv(?=,)", "APSR_nzcv"),
)
_FLOATING: tuple[_Rewrite, ...] = (
    (r"\{([ds]\d+)(?:, [ds]\d+)*, ([ds]\d+)\}", r"{\1-\2}"),
    (r"(?<=\w):(?=\d)", " :"),
    (r"^(vcmp.*#0)$", r"\1.0"),
    (r"^vshl(\w*)\.i(?=.*#)", r"vshl\1.s"),
    (r"apsr", "APSR"),
)
_IN_ARM: tuple[_Rewrite, ...] = (
    (r"^(nop\w*)$", r"\1 {0}"),
    (r"^mov r0, r0$", "nop"),
    (r"^((?:ldr|str)d\w* \w+), \w+, \[", r"\1, ["),  # the second register is always the next
    (r"^((?:ldr|str)exd\w* .*), \w+, \[", r"\1, ["),
    (rf"^str({_IF}) (\w+), \[sp, #-4\]!", r"push\1 {\2}"),
    (rf"^stm({_IF} \w+!)", r"stmia\1"),
    (r"^(?!.bf|bf)(.*#\d+), #(\d+)$", r"\1, \2"),  # a byte and its rotation
    (r"\d{10}", lambda number: str(signed(int(number[0]), 32))),
    (r"^(svc\w*) (\d+)", lambda call: f"{call[1]} {int(call[2]):#010x}"),
)
_IN_NARROW_THUMB: tuple[_Rewrite, ...] = (
    (r"^((?:ldr|str).*\[\w+)\]", r"\1, #0]"),
    (r"^(ldm|stm)", r"\1ia"),
    (r"^rsb(.*), #0$", r"neg\1"),
    (r"^adr(\w* \w+),", r"add\1, pc,"),
    (r"^(mul\w* \w+, \w+), \w+", r"\1"),
    (r"^(add\w* (\w+), sp), \2$", r"\1"),
    (r"^mov r8, r8$", "nop"),
    (r"^trap$", "udf #254"),
)
_IN_WIDE_THUMB: tuple[_Rewrite, ...] = (
    (rf"^pop({_IF})\.w", r"ldmia\1.w sp!,"),
    (rf"^pop({_IF}) \{{(\w+)\}}", r"ldr\1.w \2, [sp], #4"),
    (rf"^push({_IF})\.w", r"stmdb\1 sp!,"),
    (rf"^(ldm|stm)({_IF}\.w)", r"\1ia\2"),
    (rf"^(lsl|lsr|asr|ror)(s?{_IF})\.w (.*), #", r"mov\2.w \3, \1 #"),
    (rf"^((?:and|bic|orr|eor|mvn|adc|sbc|mul)s?{_IF}|(?:ldr|str)(?:s?[bh])?{_IF}) ", r"\1.w "),
    (rf"^(rsbs?{_IF}|teq{_IF})\.w", r"\1"),
    (r"^([^\[]*#)(-\d+)$", lambda found: f"{found[1]}{int(found[2]) % (1 << 32)}"),
)


class _Rewriter:
    def __init__(self, rewrites: Iterable[_Rewrite]) -> None:
        self._rewrites = [(re.compile(pattern), new) for pattern, new in rewrites]

    def __call__(self, text: str) -> str:
        for pattern, new in self._rewrites:
            if pattern.search(text):
                text = pattern.sub(new, text)
        return text


def _spell(by_size: dict[int, _Rewriter], floating: _Rewriter, printed: Printed) -> str | None:
    mnemonic, operands, code, _ = printed
    if not mnemonic:
        return None
    mnemonic = _CARRY.sub(lambda found: _CARRIES[found[0]], mnemonic)
    operands = _CARRIES.get(operands) or _OTHER_NAME.sub(lambda name: _NAMES[name[0]], operands)
    rest, comma, last = operands.rpartition(", ")
    if (branch := _BRANCH.match(mnemonic)) and not last[:1].isalpha():
        narrow = ".n" if branch[1] == "b" and len(code) == 2 else ""
        return f"{mnemonic}{narrow} {rest}{comma}{int(last.lstrip('#'), 0):#x}"
    text = f"{mnemonic} {in_decimal(operands)}".rstrip()
    return floating(text) if mnemonic.startswith("v") else by_size[len(code)](text)


def notation(arch: Arch, mode: int) -> Notation:
    own = {2: _IN_NARROW_THUMB, 4: _IN_WIDE_THUMB if mode else _IN_ARM}
    by_size = {size: _Rewriter(_IN_BOTH + rewrites) for size, rewrites in own.items()}
    return Notation(
        architecture=("ARM",),
        modes=("THUMB" if mode else "ARM", "V8"),
        older_modes=("THUMB" if mode else "ARM",),  # ARMv8 has dropped `swp`, for one
        spell=partial(_spell, by_size, _Rewriter(_FLOATING)),
        may_branch=_MAY_BRANCH,
        directives={4: ".word", 2: ".short"},
    )
