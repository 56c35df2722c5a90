"""MIPS16e for 32-bit processors, by volume IV-a of the manuals. patterns.py has the notation.

Most instructions have a second form, after an EXTEND that brings more bits of the immediate. Only
jumps have a delay slot, and not their compact forms. Comparisons leave their result in t8.
"""

from unspool.arch.patterns import PatternTable, Register

_REGISTERS = {
    **dict.fromkeys(("rx", "ry", "rz"), Register(3, slots=(16, 17, 2, 3, 4, 5, 6, 7))),
    "r32": Register(5, zero=0),
}

_HELPERS = """
def base_pc():  # in a delay slot, the pc is that of the jump
    return pc & ~3

def branch(distance):
    pc = next + distance

def branch_if(distance):
    branch(distance)
    conditional()

def jump(register, has_slot, links):
    if has_slot: delay_slot()
    pc = register
    if links: ra = next

def push_or_pop(top, registers):  # the highest register lies at the highest address
    lowest = top - 4 * count(registers)
    if saves: store_multiple(lowest, registers, 4)
    else: load_multiple(lowest, registers, 4)

def move_frame(size, extra, aregs):
    # `aregs` says how many of a0 to a3 are arguments, which go into the caller's frame, and how
    # many of the last ones are static, and kept below the rest.
    if aregs == 15: undefined()
    arguments = 4 if aregs == 14 else 0 if aregs == 11 else aregs >> 2
    statics = 0 if aregs == 14 else 4 if aregs == 11 else aregs & 3
    s2_to_s8 = 1 << 30 | 0x3F << 18 if extra == 7 else (1 << extra) - 1 << 18
    kept = with_ra << 31 | s2_to_s8 | with_s1 << 17 | with_s0 << 16 | 0xF00 >> statics & 0xF0
    if saves: store_multiple(sp, (1 << arguments) - 1 << 4, 4)
    push_or_pop(sp if saves else sp + size, kept)
    sp = sp - size if saves else sp + size
"""

_EXTEND = "11110 imm[10:5|15:11]"

_EXTENDED = f"""
addiu       {_EXTEND} 00000 rx 000 imm[4:0]              rx = sp + signed(imm)
la          {_EXTEND} 00001 rx 000 imm[4:0]              rx = base_pc() + signed(imm)
b           {_EXTEND} 00010 000000 imm[4:0]              branch(signed(imm) << 1)
beqz bnez   {_EXTEND} 0010x xxx 000 imm[4:0]             branch_if(signed(imm) << 1)
bteqz btnez  {_EXTEND} 01100 00x 000 imm[4:0]            branch_if(signed(imm) << 1)
sll         11110 sa:5 0:6 00110 rx ry 000 00            rx = ry << sa
srl         11110 sa:5 0:6 00110 rx ry 000 10            rx = ry >> sa
sra         11110 x:5 0:6 00110 rx xxx 000 11            rx = unknown
addiu       11110 imm[10:4|14:11] 01000 rx ry 0 imm[3:0]  ry = rx + signed(imm)
addiu       {_EXTEND} 01001 rx 000 imm[4:0]              rx += signed(imm)
slti sltiu cmpi  11110 x:11 10,11,14:5 xxx 000 x:5       t8 = unknown
sw          {_EXTEND} 01100 010 000 imm[4:0]             Mem[sp + signed(imm), 4] = ra
addiu       {_EXTEND} 01100 011 000 imm[4:0]             sp += signed(imm)
save restore  11110 extra:3 size[10:7] aregs:4 01100 100 saves with_ra with_s0 with_s1 size[6:3]
    move_frame(size, extra, aregs)
li          {_EXTEND} 01101 rx 000 imm[4:0]              rx = imm
lb lbu      {_EXTEND} 10x00 rx ry imm[4:0]               ry = Mem[rx + signed(imm), 1]
lh lhu      {_EXTEND} 10x01 rx ry imm[4:0]               ry = Mem[rx + signed(imm), 2]
lw          {_EXTEND} 10010 rx 000 imm[4:0]              rx = Mem[sp + signed(imm), 4]
lw          {_EXTEND} 10011 rx ry imm[4:0]               ry = Mem[rx + signed(imm), 4]
lw          {_EXTEND} 10110 rx 000 imm[4:0]              rx = Mem[base_pc() + signed(imm), 4]
sb sh       {_EXTEND} 1100 half rx xxx imm[4:0]          Mem[rx + signed(imm), 1 << half] = unknown
sw          {_EXTEND} 11010 rx 000 imm[4:0]              Mem[sp + signed(imm), 4] = rx
sw          {_EXTEND} 11011 rx ry imm[4:0]               Mem[rx + signed(imm), 4] = ry
"""

_PLAIN = """
addiu       00000 rx imm[9:2]                            rx = sp + imm
la          00001 rx imm[9:2]                            rx = base_pc() + imm
b           00010 imm[11:1]                              branch(signed(imm))
jal jalx    00011 exchanges target[22:18|27:23|17:2]
    delay_slot()
    jump(pc + 4 & ~0x0FFFFFFF | target | 1 - exchanges, 0, 1)
beqz bnez   0010x xxx imm[8:1]                           branch_if(signed(imm))
sll         00110 rx ry sa:3 00                          rx = ry << (sa or 8)
srl         00110 rx ry sa:3 10                          rx = ry >> (sa or 8)
sra         00110 rx x:6 11                              rx = unknown
addiu       01000 rx ry 0 imm:4                          ry = rx + signed(imm)
addiu       01001 rx imm:8                               rx += signed(imm)
slti sltiu cmpi  10,11,14:5 x:11                         t8 = unknown
bteqz btnez  01100 00x imm[8:1]                          branch_if(signed(imm))
sw          01100 010 imm[9:2]                           Mem[sp + imm, 4] = ra
addiu       01100 011 imm[10:3]                          sp += signed(imm)
save restore  01100 100 saves with_ra with_s0 with_s1 size[6:3]  move_frame(size or 128, 0, 0)
nop         01100 101 0:8                                idle()
move        01100 101 r32[2:0|4:3] rz                    r32 = rz
move        01100 111 ry r32                             ry = r32
li          01101 rx imm:8                               rx = imm
lb lbu      10x00 rx ry imm:5                            ry = Mem[rx + imm, 1]
lh lhu      10x01 rx ry imm[5:1]                         ry = Mem[rx + imm, 2]
lw          10010 rx imm[9:2]                            rx = Mem[sp + imm, 4]
lw          10011 rx ry imm[6:2]                         ry = Mem[rx + imm, 4]
lw          10110 rx imm[9:2]                            rx = Mem[base_pc() + imm, 4]
sb          11000 rx xxx imm:5                           Mem[rx + imm, 1] = unknown
sh          11001 rx xxx imm[5:1]                        Mem[rx + imm, 2] = unknown
sw          11010 rx imm[9:2]                            Mem[sp + imm, 4] = rx
sw          11011 rx ry imm[6:2]                         Mem[rx + imm, 4] = ry
addu        11100 rx ry rz 01                            rz = rx + ry
subu        11100 rx ry rz 11                            rz = rx - ry
jr jrc      11101 000 compact 01 00000                   jump(ra, not compact, 0)
jr jalr jrc jalrc  11101 rx compact links 0 00000        jump(rx, not compact, links)
sdbbp break  11101 x:6 00x01                             trap()
slt sltu cmp  11101 x:6 2,3,10:5                         t8 = unknown
sllv srlv srav  11101 xxx ry 4,6,7:5                     ry = unknown
neg         11101 rx ry 01011                            rx = -ry
and         11101 rx ry 01100                            rx &= ry
or          11101 rx ry 01101                            rx |= ry
xor         11101 rx ry 01110                            rx ^= ry
not         11101 rx ry 01111                            rx = ~ry
mfhi mflo   11101 rx 000 100x0                           rx = unknown
zeb zeh seb seh  11101 rx x0x 10001                      rx = unknown
mult div ...  11101 x:6 110xx
"""

MIPS16 = PatternTable(_EXTENDED + _PLAIN, _HELPERS, _REGISTERS, unit=2, key=8)
