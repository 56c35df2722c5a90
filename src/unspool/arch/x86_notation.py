"""AT&T syntax, from Capstone's text to objdump's.

movq $-1, 8(%rax, %rbx)     movq $0xffffffffffffffff,0x8(%rax,%rbx,1)
addq %rax, (%rbp)           add %rax,0x0(%rbp)
"""

import re
from functools import partial

from unspool.arch.model import Arch, names
from unspool.arch.notation import Notation, Printed

_MAY_BRANCH = re.compile(r"(\w+ )?(l?j|l?call|[il]?ret|loop|ud|hlt|int|xbegin|sys)")
_BITS = {"b": 8, "w": 16, "l": 32, "q": 64}
# A register among their operands tells their size, so they need a suffix only without one.
_SIZED = names("""
    mov movabs movbe movnti add adc sub sbb and or xor cmp test lea inc dec neg not mul imul div
    idiv xchg xadd cmpxchg bt bts btr btc bsf bsr bswap tzcnt lzcnt popcnt shld shrd nop andn bextr
    blsi blsr blsmsk bzhi mulx pdep pext rorx sarx shlx shrx adcx adox rdrand rdseed in out lods
    stos scas cvtsi2sd cvtsi2ss vcvtsi2sd vcvtsi2ss vcvtusi2sd vcvtusi2ss crc32 rdfsbase wrfsbase
""")
_CONDITIONS = names("o no b ae e ne be a s ns p np l ge le g")
_SHIFTS = names("shl shr sal sar rol ror rcl rcr")
_WORD_SIZED = names("call jmp ret push pop pushf popf leave enter pusha popa")
_SUFFIXED = {
    stem + suffix: stem
    for stem in (*_SIZED, *_SHIFTS, *_WORD_SIZED, *(f"cmov{each}" for each in _CONDITIONS))
    for suffix in _BITS
}
_RENAMED = {"wait": "fwait", "sal": "shl", "fucompi": "fucomip", "fcompi": "fcomip"}
_STRINGS = {stem + suffix for stem in names("movs cmps lods stos scas") for suffix in _BITS}

_SMALL = re.compile(r"(?<![\w{])(?=\d(?![\w)]))")
_SIGNED_OR_DECIMAL = re.compile(r"\$(-0x[0-9a-f]+|\d\d+)")
_NO_SCALE = re.compile(r",%\w+\)")
_REGISTER_OPERAND = re.compile(r"(?:^|,)%\w+(?:$|,(?![1248]\)))")
_NO_DISPLACEMENT = re.compile(r"(?<![\w])\((?=[%,])")
_PREFIXES = rb"[\x26\x2e\x36\x3e\x64-\x67\xf0\xf2\xf3]*"
_OPCODE = rb"(?:\xc5.|\xc4..|\x62...|\x0f[\x38\x3a]?)?."
_UP_TO_MODRM = {
    4: re.compile(_PREFIXES + _OPCODE, re.S),
    8: re.compile(_PREFIXES + rb"[\x40-\x4f]?" + _OPCODE, re.S),
}
_PADDING_PREFIXES = re.compile(rb"(\x66*)\x66\x2e\x0f\x1f")
_WHOLE = {b"\x66\x90": "xchg %ax,%ax", b"\xf0": "lock", b"\xf3\xc3": "repz ret"}


def _spell(word: int, printed: Printed) -> str | None:
    mnemonic, operands, code, _ = printed
    if code in _WHOLE or not mnemonic:
        return _WHOLE.get(code)
    prefix, space, name = mnemonic.rpartition(" ")
    operands = _SMALL.sub("0x", operands.replace(", ", ",").replace(" {", "{"))
    if name in _STRINGS and "mm" not in operands:
        prefix = prefix.replace("repe", "repz").replace("repne", "repnz")
        operands = re.sub(r"(?<!:)\((%.si)", r"%ds:(\1", operands)
        operands = re.sub(r"(?<!:)\((%.di)", r"%es:(\1", operands)
    elif "(" in operands:
        operands = _addressing(word, operands, code)
    stem = None if name == "movq" and "mm" in operands else _SUFFIXED.get(name)
    if "$" in operands and _SIGNED_OR_DECIMAL.search(operands):
        mask = (1 << (_BITS[name[-1]] if stem else 8)) - 1
        operands = _SIGNED_OR_DECIMAL.sub(lambda found: f"${int(found[1], 0) & mask:#x}", operands)
    if stem:
        if stem in _SHIFTS and code[_before_modrm(word, code)] in (0xD0, 0xD1):
            operands = operands.removeprefix("$0x1,")
        name = name if _needs_suffix(word, stem, name[-1], operands) else stem
    if code.startswith(b"\x67\xe8"):  # a linker's filler, in what was a call through the GOT
        prefix, space = "addr32", " "
    elif name.startswith("f"):
        operands = _stack_registers(name, operands, code)
    elif name == "nopw" and (padding := _PADDING_PREFIXES.match(code)):
        prefix, space, operands = (
            "data16 " * len(padding[1]) + "cs",
            " ",
            operands.removeprefix("%cs:"),
        )
    return f"{prefix}{space}{_RENAMED.get(name, name)} {operands}".rstrip()


def _before_modrm(word: int, code: bytes) -> int:
    """Where the last byte of the opcode is."""
    found = _UP_TO_MODRM[word].match(code)
    return found.end() - 1 if found else 0


def _addressing(word: int, operands: str, code: bytes) -> str:
    """With all that the instruction has bytes for: a scale of 1, a displacement of 0, no index."""
    if _NO_SCALE.search(operands):
        operands = operands.replace(")", ",1)")
    modrm, sib = code[_before_modrm(word, code) + 1 :].ljust(2, b"\0")[:2]
    if modrm & 7 == 4 and sib >> 3 == 4 and sib & 7 != 4 and ",1)" not in operands:
        operands = operands.replace(")", ",%eiz,1)" if word == 4 else ",%riz,1)")
    if modrm >= 0x40 or "(," in operands or "(%rip" in operands:
        return _NO_DISPLACEMENT.sub("0x0(", operands)
    return operands


def _needs_suffix(word: int, stem: str, suffix: str, operands: str) -> bool:
    if stem in _WORD_SIZED:
        return _BITS[suffix] != 8 * word and not operands.startswith("%")
    if "cvt" in stem and word == 4:  # it has only one size
        return False
    if stem in _SHIFTS:
        operands = operands.removeprefix("%cl,")
    elif "cvt" in stem or stem == "crc32":
        operands = operands.partition(",")[0]
    return not _REGISTER_OPERAND.search(operands)


def _stack_registers(name: str, operands: str, code: bytes) -> str:
    """x87's arithmetic names both of its registers, and the top of the stack as `%st`."""
    if not operands.startswith("%st") or not re.match("f(add|sub|mul|div|cmov|u?comp?i)", name):
        return operands
    other = f"%st({code[-1] & 7})"
    return f"%st,{other}" if code[-2] in (0xDC, 0xDE) else f"{other},%st"


def notation(arch: Arch, mode: int) -> Notation:
    return Notation(
        architecture=("X86",),
        modes=(str(8 * arch.word),),
        syntax=("ATT",),
        spell=partial(_spell, arch.word),
        may_branch=_MAY_BRANCH,
        directives={},
    )
