"""MIPS32 and MIPS64 up to release 5, by their manuals' opcode maps. patterns.py has the notation.

An instruction that touches no general register, no memory and not the pc needs no pattern.
"""

from unspool.arch.effects import InstructionDecoder
from unspool.arch.matcher import Interworking
from unspool.arch.model import Arch
from unspool.arch.patterns import PatternTable, Register
from unspool.arch.semantics import matcher_for

_REGISTERS = dict.fromkeys(("rd", "rs", "rt", "base"), Register(5, zero=0))

_HELPERS = """
def low_word(value):  # with its sign extended
    return value if word == 4 else (value & 0xFFFFFFFF ^ 0x80000000) - 0x80000000

def branch():
    delay_slot()
    pc += 4 + signed(offset)

def branch_if(is_likely):
    branch()
    conditional()
    if is_likely: annul()

def jump(mode):  # within the 256 MB that hold its slot
    delay_slot()
    pc = pc + 4 & ~0x0FFFFFFF | target | mode

def address():
    return base + signed(offset)
"""

_ONLY_64_BIT = """
dsll        0:11 rt rd sa:5 111000                       rd = rt << sa
dsrl        0:11 rt rd sa:5 111010                       rd = rt >> sa
dsll32      0:11 rt rd sa:5 111100                       rd = rt << 32 + sa
dsrl32      0:11 rt rd sa:5 111110                       rd = rt >> 32 + sa
dsra drotr ...  0:10 x:6 rd x:5 111x1x                   rd = unknown
dsllv dsrlv dsrav dlsa  000000 x:10 rd x:5 0101xx        rd = unknown
dmult ddiv ...  000000 x:10 0:10 0111xx
dadd daddu  000000 rs rt rd 00000 10110x                 rd = rs + rt
dsub dsubu  000000 rs rt rd 00000 10111x                 rd = rs - rt
daddi daddiu  01100x rs rt imm:16                        rt = rs + signed(imm)
ldl ldr     01101x base rt offset:16                     rt = Mem[address(), 1]
lwu         100111 base rt offset:16                     rt = Mem[address(), 4]
ld lld      52,55:6 base rt offset:16                    rt = Mem[address(), 8]
sdl sdr     10110x base rt offset:16                     Mem[address(), 1] = unknown
scd         111100 base rt offset:16                     rt = Mem[address(), 8] = unknown
sd          111111 base rt offset:16                     Mem[address(), 8] = rt
dext dins ...  011111 x:5 rt x:10 1,2,3,5,6,7:6          rt = unknown
dsbh dshd   011111 x:10 rd x:5 100100                    rd = unknown
ldx         011111 base rt rd 01000 001010               rd = Mem[base + rt, 8]
"""

_PATTERNS = """
# SPECIAL
nop         0:32                                         idle()
sll         0:11 rt rd sa:5 000000                       rd = low_word(rt << sa)
srl         0:11 rt rd sa:5 000010
    rd = rt >> sa if word == 4 else low_word((rt & 0xFFFFFFFF) >> sa)
sra rotr    0:10 x:6 rd x:5 00001x                       rd = unknown
movf movt   000000 x:10 rd 00000 000001                  rd = unknown
sllv srlv srav lsa  000000 x:10 rd x:5 0001xx            rd = unknown
jr          000000 rs 0:10 x 0000 001000                 delay_slot(); pc = rs
jalr        000000 rs 00000 rd x 0000 001001             delay_slot(); pc = rs; rd = next
movz movn   000000 x:10 rd 00000 00101x                  rd = unknown
syscall     000000 x:20 001100                           v0 = v1 = a3 = unknown; system_call()
break       000000 x:20 001101                           trap()
sync        0:21 x:5 001111
mfhi mflo   0:9 xx 00000 rd 00000 0100x0                 rd = unknown
mthi mtlo   000000 x:5 0:8 xx 00000 0100x1
mult div ...  000000 x:10 000 xx 00000 0110xx
add addu    000000 rs rt rd 00000 10000x                 rd = low_word(rs + rt)
sub subu    000000 rs rt rd 00000 10001x                 rd = low_word(rs - rt)
and         000000 rs rt rd 00000 100100                 rd = rs & rt
or          000000 rs rt rd 00000 100101                 rd = rs | rt
xor         000000 rs rt rd 00000 100110                 rd = rs ^ rt
nor         000000 rs rt rd 00000 100111                 rd = ~(rs | rt)
slt sltu    000000 x:10 rd 00000 10101x                  rd = unknown
teq         000000 rs rt x:10 110100
    if number(rs) == number(rt): trap()
tge tlt tne ...  000000 x:20 48,49,50,51,54:6

# REGIMM. A `bal` to just past its slot, and a `nal`, only read the pc.
bal         000001 00000 10001 1:16                      delay_slot(); ra = next
nal         000001 00000 10000 x:16                      delay_slot(); ra = next
bal         000001 00000 100x1 offset[17:2]              branch(); ra = next
b           000001 00000 000x1 offset[17:2]              branch()
bltz bgez ...  000001 x:5 000 likely x offset[17:2]      branch_if(likely)
bltzal bgezal ...  000001 x:5 100 likely x offset[17:2]  branch_if(likely); ra = next
tgei teqi ...  000001 x:5 8,9,10,11,12,14:5 x:16
bposge32    000001 00000 11100 offset[17:2]              branch_if(0)
synci       000001 x:5 11111 x:16

# Jumps and branches. With `likely`, the slot runs only if the branch is taken.
j           000010 target[27:2]                          jump(0)
jal         000011 target[27:2]                          jump(0); ra = next
jalx        011101 target[27:2]                          jump(1); ra = next
b           0x0100 0:10 offset[17:2]                     branch()
beq bne ...  0 likely 010x rs rt offset[17:2]            branch_if(likely); compare(rs, rt)
blez bgtz ...  0 likely 011x x:5 00000 offset[17:2]      branch_if(likely)
bc1f bc1t ...  17,18:6 01000 xxx likely x offset[17:2]   branch_if(likely)
bz.v bnz.v  010001 11,15:5 x:5 offset[17:2]              branch_if(0)
bz.b bnz.b ...  010001 11xxx x:5 offset[17:2]            branch_if(0)

# Immediates
addi addiu  00100x rs rt imm:16                          rt = low_word(rs + signed(imm))
slti sltiu  00101x x:5 rt x:16                           rt = unknown
andi        001100 rs rt imm:16                          rt = rs & imm
ori         001101 rs rt imm:16                          rt = rs | imm
xori        001110 rs rt imm:16                          rt = rs ^ imm
lui         001111 00000 rt imm[31:16]                   rt = signed(imm)

# Loads and stores
lb lbu      100x00 base rt offset:16                     rt = Mem[address(), 1]
lh lhu      100x01 base rt offset:16                     rt = Mem[address(), 2]
lwl lwr     100x10 base rt offset:16                     rt = Mem[address(), 1]
lw ll       35,48:6 base rt offset:16                    rt = Mem[address(), 4]
sb swl swr  40,42,46:6 base x:5 offset:16                Mem[address(), 1] = unknown
sh          101001 base x:5 offset:16                    Mem[address(), 2] = unknown
sw          101011 base rt offset:16                     Mem[address(), 4] = rt
sc          111000 base rt offset:16                     rt = Mem[address(), 4] = unknown
lwc1 ldc1   110 double 01 base x:5 offset:16             Mem[address(), 4 << double]
swc1 sdc1   111 double 01 base x:5 offset:16             Mem[address(), 4 << double] = unknown
cache pref  47,51:6 x:26

# Coprocessors
mfc0 mfc1 cfc1 ...  16,17,18:6 000xx rt x:16             rt = unknown
mftr        010000 01000 x:5 rd x:11                     rd = unknown
di ei       010000 01011 rt x:16                         rt = unknown
eret deret  010000 1 0:19 24,31:6                        pc = unknown
mtc1 add.s ...  16,17,18:6 x:26
lwxc1 ldxc1  010011 base rt 00000 x:5 00000 double       Mem[base + rt, 4 << double]
swxc1 sdxc1  010011 base rt x:5 00000 00100 double       Mem[base + rt, 4 << double] = unknown
madd.s ...  010011 x:26

# SPECIAL2 and SPECIAL3
madd msub ...  011100 x:20 000x0x
mul         011100 x:10 rd x:5 000010                    rd = unknown
clz clo ...  011100 x:5 rt rd x:5 32,33,36,37:6          rd = rt = unknown
lwxs        011100 base rt rd 00010 001000               rd = Mem[base + (rt << 2), 4]
sdbbp       011100 x:20 111111                           trap()
ext ins rdhwr  011111 x:5 rt x:10 0,4,59:6               rt = unknown
seb seh wsbh  011111 x:10 rd x:5 100000                  rd = unknown
"""

# The DSP extension's accumulators, and MSA's vectors, are registers of their own.
_DSP_AND_MSA = """
lwx lwux    011111 base rt rd x0000 001010               rd = Mem[base + rt, 4]
lhx lhux    011111 base rt rd x0100 001010               rd = Mem[base + rt, 2]
lbux lbx    011111 base rt rd x0110 001010               rd = Mem[base + rt, 1]
cmpu.eq.qb cmp.eq.ph ...  011111 x:15 0,1,2,8,9,10:5 010001
precr_sra.ph.w ...  011111 x:5 rt x:5 1111x 010001       rt = unknown
addu.qb pick.ph shll.qb ...  011111 x:10 rd x:5 16,17,18,19,24:6  rd = unknown
insv append ...  011111 x:5 rt x:10 12,49:6              rt = unknown
dpa.w.ph ...  011111 x:20 110000
extr.w extp ...  011111 x:5 rt x:5 0xxxx 111000          rt = unknown
rddsp       011111 x:10 rd 10010 111000                  rd = unknown
wrdsp shilo mthlip  011111 x:15 19,26,27,31:5 111000

ctcmsa move.v  011110 00x0111110 x:10 011001
cfcmsa      011110 0001111110 x:5 rd 011001              rd = unknown
copy_s copy_u  011110 001x x:11 rd 011001                rd = unknown
ld.b ld.w ...  011110 offset:10 base x:5 1000 scale:2    Mem[base + (signed(offset) << scale), 16]
st.b st.w ...  011110 offset:10 base x:5 1001 scale:2
    Mem[base + (signed(offset) << scale), 16] = unknown
addv.b fadd.w ...  011110 x:20 0xxxxx
"""

# Cavium's processors run o32 programs too. The branches have the encodings of lwc2, ldc2, swc2 and
# sdc2, for a coprocessor that no Linux program has.
_OCTEON = """
bbit0 bbit1 ...  11xx10 x:10 offset[17:2]                branch_if(0)
dmul baddu seq pop ...  011100 x:10 rd 00000 3,15,16,17,40,42,43,44,45:6  rd = unknown
seqi snei cins exts ...  011100 x:5 rt x:10 46,47,50,51,58,59:6  rt = unknown
mtm0 mtp0 qmac ...  011100 x:20 8,9,10,11,12,13,18:6
saa saad    011100 base x:5 0:10 01100 double            Mem[base, 4 << double] = unknown
lai laa law ...  011100 base x:5 rd xxx1 double 011111   rd = Mem[base, 4 << double] = unknown
"""


def table(arch: Arch) -> PatternTable:
    patterns = (_ONLY_64_BIT if arch.word == 8 else "") + _PATTERNS + _DSP_AND_MSA + _OCTEON
    return PatternTable(patterns, _HELPERS, _REGISTERS, unit=4, key=24)


def decoder(arch: Arch) -> InstructionDecoder:
    if not arch.isa.thumb_flag:
        return matcher_for(arch, table(arch))
    from unspool.arch.mips16_patterns import MIPS16

    return Interworking(
        even=lambda: matcher_for(arch, table(arch)), odd=lambda: matcher_for(arch, MIPS16)
    )
