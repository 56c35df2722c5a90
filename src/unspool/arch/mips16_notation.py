"""MIPS16e instructions as objdump writes them. Capstone 5 knows none."""

import re
from functools import partial

from unspool.arch.model import Arch
from unspool.arch.notation import Notation, Printed
from unspool.arch.table_notation import Fields, TextTable, Writer

_TABLE = """
addiu           00000 rx:3 n[9:2]                           rx,sp,n
la lw           1,22:5 rx:3 n[9:2]                          rx,literal
b               00010 offset[11:1]                          target
beqz bnez       4,5:5 rx:3 offset[8:1]                      rx,target
bteqz btnez     01100 0,1:3 offset[8:1]                     target
jal jalx        00011 0,1:1 index[22:18|27:23|17:2]         in_region
sll srl sra     00110 rx:3 ry:3 000 0,2,3:2                 rx_ry,8
sll srl sra     00110 rx:3 ry:3 n:3 0,2,3:2                 rx_ry,n
addiu           01000 rx:3 ry:3 0 imm:4                     ry,rx,imm
addiu           01001 rx:3 imm:8                            rx,imm
slti sltiu li cmpi   10,11,13,14:5 rx:3 n:8                 rx,n
sw              01100 010 n[9:2]                            ra,n(sp)
addiu           01100 011 imm[10:3]                         sp,imm
restore save    01100 100 0,1:1 link s0 s1 frame[6:3]         saved
nop             01100 101 0:8
move            01100 101 r32[2:0|4:3] rz:3                 r32,rz
move            01100 111 ry:3 r32:5                        ry,r32
lb lbu sb       16,20,24:5 rx:3 ry:3 n:5                    ry,n(rx)
lh lhu sh       17,21,25:5 rx:3 ry:3 n[5:1]                 ry,n(rx)
lw sw           19,27:5 rx:3 ry:3 n[6:2]                    ry,n(rx)
lw sw           18,26:5 rx:3 n[9:2]                         rx,n(sp)
addu subu       11100 rx:3 ry:3 rz:3 1,3:2                  rz_rx,ry
jr jalr jrc jalrc   11101 rx:3 0,2,4,6:3 0:5                rx
jr jrc          11101 000 1,5:3 0:5                         ra
sdbbp break     11101 0:6 1,5:5
sdbbp break     11101 code:6 1,5:5                          code
neg not         11101 rx:3 ry:3 11,15:5                     rx_ry
slt sltu cmp and or xor   11101 rx:3 ry:3 2,3,10,12,13,14:5   rx,ry
sllv srlv srav  11101 rx:3 ry:3 4,6,7:5                     ry,rx
mult multu      11101 rx:3 ry:3 24,25:5                     rx,ry
div divu        11101 rx:3 ry:3 26,27:5                     zero,rx,ry
mfhi mflo       11101 rx:3 000 16,18:5                      rx
zeb zeh seb seh   11101 rx:3 0,1,4,5:3 17:5                 rx

# With `extend` before them, which holds more of the immediate.
addiu           11110 imm[10:5|15:11] 00000 rx:3 000 imm[4:0]            rx,sp,imm
la lw           11110 imm[10:5|15:11] 1,22:5 rx:3 000 imm[4:0]           rx,literal
b               11110 offset[11:6|16:12] 00010 0:6 offset[5:1]           target
beqz bnez       11110 offset[11:6|16:12] 4,5:5 rx:3 000 offset[5:1]      rx,target
bteqz btnez     11110 offset[11:6|16:12] 01100 0,1:3 000 offset[5:1]     target
sll srl sra     11110 n:5 0:6 00110 rx:3 ry:3 000 0,2,3:2                rx_ry,n
addiu           11110 imm[10:4|14:11] 01000 rx:3 ry:3 0 imm[3:0]         ry,rx,imm
addiu slti sltiu   11110 imm[10:5|15:11] 9,10,11:5 rx:3 000 imm[4:0]     rx,imm
li cmpi         11110 n[10:5|15:11] 13,14:5 rx:3 000 n[4:0]              rx,n
sw              11110 imm[10:5|15:11] 01100 010 000 imm[4:0]             ra,imm(sp)
addiu           11110 imm[10:5|15:11] 01100 011 000 imm[4:0]             sp,imm
restore save    11110 xsregs:3 frame[10:7] aregs:4 01100 100 0,1:1 link s0 s1 frame[6:3]   saved
lb lbu sb       11110 imm[10:5|15:11] 16,20,24:5 rx:3 ry:3 imm[4:0]      ry,imm(rx)
lh lhu sh       11110 imm[10:5|15:11] 17,21,25:5 rx:3 ry:3 imm[4:0]      ry,imm(rx)
lw sw           11110 imm[10:5|15:11] 19,27:5 rx:3 ry:3 imm[4:0]         ry,imm(rx)
lw sw           11110 imm[10:5|15:11] 18,26:5 rx:3 000 imm[4:0]          rx,imm(sp)
extend          11110 code:11                                            code
"""

_MAY_BRANCH = re.compile(r"[bj]|sdbbp")
_SLOTS = (16, 17, 2, 3, 4, 5, 6, 7)  # of the registers that three bits can name
_REGION = 1 << 28  # bytes, within which `jal` stays
_LARGEST_SHORT_FRAME = 128  # which is written as 0
# `aregs` counts a0 and up as arguments by its high bits, and a3 and down as statics by its low.
_ALL_ARGUMENTS, _ALL_STATICS = 0b1110, 0b1011


def _span(letter: str, first: int, last: int) -> list[str]:
    if first >= last:
        return [f"{letter}{first}"] * (first == last)
    return [f"{letter}{first}-{letter}{last}"]


def _saved(fields: Fields) -> str:
    """Such as `a0-a1,32,ra,s0-s2,a3`."""
    aregs = fields.get("aregs", 0)
    arguments, statics = {_ALL_ARGUMENTS: (4, 0), _ALL_STATICS: (0, 4)}.get(aregs, divmod(aregs, 4))
    frame = fields["frame"] or (0 if "aregs" in fields else _LARGEST_SHORT_FRAME)
    parts = [*_span("a", 0, arguments - 1), str(frame), *["ra"] * fields["link"]]
    kept = f"{fields['s0']}{fields['s1']}" + "1" * fields.get("xsregs", 0)
    for run in re.finditer("1+", kept):
        parts += _span("s", run.start(), run.end() - 1)
    return ",".join(parts + _span("a", 4 - statics, 3))


def _writers(arch: Arch) -> dict[str, Writer]:
    def register(name: str, fields: Fields) -> str:
        return arch.isa.registers[_SLOTS[fields[name]]]

    def literal(fields: Fields) -> str:
        distance = fields["imm"] if "imm" in fields else fields["n"]
        return hex((fields["address"] & ~3) + distance & arch.address_mask)

    def pair(first: str, second: str, fields: Fields) -> str:
        """A register that is both is written once."""
        return ",".join(dict.fromkeys(register(name, fields) for name in (first, second)))

    return {
        **{name: partial(register, name) for name in ("rx", "ry", "rz")},
        "r32": lambda f: arch.isa.registers[f["r32"]],
        "rx_ry": partial(pair, "rx", "ry"),
        "rz_rx": partial(pair, "rz", "rx"),
        "code": lambda f: hex(f["code"]),
        "literal": literal,
        "target": lambda f: hex(f["next"] + f["offset"] & arch.address_mask),
        "in_region": lambda f: hex(f["next"] & -_REGION | f["index"]),
        "saved": _saved,
    }


def _spell(arch: Arch, table: TextTable, printed: Printed) -> str | None:
    code, bits = printed.code, 0
    for at in range(0, len(code), 2):
        bits = bits << 16 | int.from_bytes(code[at : at + 2], arch.isa.code_order)
    return table.text(bits, len(code), printed.address)


def notation(arch: Arch) -> Notation:
    table = TextTable(_TABLE, 2, _writers(arch), signed_fields=("imm", "offset"))
    return Notation(
        architecture=(),
        modes=(),
        spell=partial(_spell, arch, table),
        may_branch=_MAY_BRANCH,
        directives={4: ".word", 2: ".short"},
        unknown={2: ".short"},
    )
