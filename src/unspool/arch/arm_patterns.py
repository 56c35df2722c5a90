"""ARM and Thumb, by the ARMv7-A and ARMv8-A manuals. patterns.py has the notation.

Literals lie among this code, and one sign of them is that they are no instruction. So every
instruction needs a pattern, even one without effects, and what is unpredictable mostly has none.
"""

from unspool.arch.effects import InstructionDecoder
from unspool.arch.matcher import Interworking
from unspool.arch.model import Arch
from unspool.arch.patterns import PatternTable, Register
from unspool.arch.semantics import matcher_for

_NAMES = ("Rd", "Rd2", "Rn", "Rm", "Rt", "Rt2")
_REGISTERS = {
    **dict.fromkeys(_NAMES, Register(4)),
    **{f"{name}!pc": Register(4, excluded=15) for name in _NAMES},
    "Rt|APSR": Register(4, zero=15),
}

_HELPERS = """
def rotated(value, amount):
    return (value >> amount | value << 32 - amount) & 0xFFFFFFFF

def arm_immediate():
    return rotated(imm, rotation)

def thumb_immediate():  # a byte that is rotated, or else repeated in one of four ways
    way = imm >> 8
    low = imm & 0xFF
    return (
        low if way == 0
        else low * 0x00010001 if way == 1
        else low * 0x01000100 if way == 2
        else low * 0x01010101 if way == 3
        else rotated(0x80 | low, imm >> 7)
    )

def shifted():
    return Rm << amount if type == 0 else Rm >> (amount or 32) if type == 1 else unknown

def far_target():  # bits 23 and 22 are stored inverted when the offset is positive
    return pc + (signed(imm) if imm >> 24 else imm ^ 0xC00000)

def branch_if(offset):
    pc = pc + offset | 1
    conditional()

def moved(base, offset):
    return base + offset if U else base - offset

def indexed(offset):  # [Rn, offset], [Rn, offset]! or [Rn], offset
    address = moved(Rn, offset)
    if W or not P:
        if number(Rn) == 15: undefined()
        Rn = address
    return address if P else Rn

def transfer(address, size):
    if size != 4 and number(Rt) == 15: undefined()
    if L: Rt = Mem[address, size]
    else: Mem[address, size] = Rt

def transfer_pair(address):
    if L: Rt = Mem[address, 4]; Rt2 = Mem[address + 4, 4]
    else: Mem[address, 4] = Rt; Mem[address + 4, 4] = Rt2

def transfer_extra(address):  # ARM's halfwords, signed bytes and doublewords
    if L or op == 1: transfer(address, 1 if op == 2 else 2)
    elif number(Rt) & 1 or number(Rt) == 14: undefined()
    elif op == 2: load_multiple(address, 3 << number(Rt), 4)
    else: store_multiple(address, 3 << number(Rt), 4)

def transfer_list(address):
    if not list: undefined()
    if L: load_multiple(address, list, 4)
    else: store_multiple(address, list, 4)

def block():  # P: the address moves before each word, not after it
    end = moved(Rn, 4 * count(list))
    if W: Rn = end
    transfer_list(Rn + 4 * P if U else end + 4 * (1 - P))

def structures(size):
    if not L: Mem[Rn, size] = unknown
    else: Mem[Rn, size]
    if number(Rm) != 15: Rn += size if number(Rm) == 13 else Rm
"""

# Floating point, vectors and coprocessors. The two instruction sets differ in the first bits alone.
_SHARED = """
vsel vdot ...  1111 110x x:12 8,9,10,11,12,13:4 x:8
vsel vdot ...  1111 1110 x:12 8,9,10,11,12,13:4 x:8
vmov mcrr     {cond} 1100 0100 x:20
vmov mrrc     {cond} 1100 0101 Rt2!pc Rt!pc x:12         Rt = Rt2 = unknown
undefined     {cond} 1100 000x x:20                      undefined()
vldr          {cond} 1101 U x01 1111 x:4 101 double imm[9:2]  Mem[moved(pc & ~3, imm), 4 << double]
vldr.16       {cond} 1101 U x01 1111 x:4 1001 imm[8:1]   Mem[moved(pc & ~3, imm), 2]
vstr          {cond} 1101 U x00 Rn x:4 101 double imm[9:2]
    Mem[moved(Rn, imm), 4 << double] = unknown
vstr.16       {cond} 1101 U x00 Rn x:4 1001 imm[8:1]     Mem[moved(Rn, imm), 2] = unknown
vldr          {cond} 1101 U x01 Rn x:4 101x imm[9:2]     Mem[moved(Rn, imm), 4]
vldr ldc      {cond} 1101 xx01 x:20
vldm vstm vpush vpop  {cond} 110 P U x W L Rn!pc x:4 101x imm[9:2]
    if P == U: undefined()
    if W: Rn = moved(Rn, imm)
    if imm and not L: Mem[Rn if U else Rn - imm, imm] = unknown
    elif imm: Mem[Rn if U else Rn - imm, imm]
ldc stc       {cond} 110 P U x W L Rn!pc x:8 imm[9:2]
    if W: Rn = moved(Rn, imm)
    if not L: Mem[moved(Rn, imm) if P else Rn, 4] = unknown
vmov vmrs mrc  {cond} 1110 xxx1 x:4 Rt|APSR x:7 1 x:4    Rt = unknown
vadd mcr ...  {cond} 1110 x:24

vld1 vst1     {element} 0 x L 0 Rn!pc x:4 0111 x:4 Rm                structures(8)
vld2 vst2 vld1  {element} 0 x L 0 Rn!pc x:4 8,9,10:4 x:4 Rm          structures(16)
vld3 vst3 vld1  {element} 0 x L 0 Rn!pc x:4 4,5,6:4 x:4 Rm           structures(24)
vld4 vst4 vld1  {element} 0 x L 0 Rn!pc x:4 00xx x:4 Rm              structures(32)
vld4          {element} 1 x L=1:1 0 Rn!pc x:4 1111 11xx Rm           structures(16)
vld1 ...      {element} 1 x L=1:1 0 Rn!pc x:4 11 n:2 size:2 xx Rm    structures(n + 1 << size)
vld1 vst1 ...  {element} 1 x L 0 Rn!pc x:4 size=0,1,2:2 n:2 x:4 Rm   structures(n + 1 << size)
"""

_ARM = """
# Without a condition
blx           1111 101 imm[1] imm[25:2]                  pc = pc + signed(imm) | 1; lr = next
vadd ...      1111 001 x:25
pld pli       1111 01xx xx01 x:4 1111 x:12
dmb clrex ...  1111 0101 0111 1111 1111 0000 0xxx x:4
cps setend    1111 0001 000x x:4 0000 00 x:10
rfe           1111 100x x0x1 x:4 0000 1010 0:8           pc = unknown
srs           1111 100x x1 W 0 1101 0000 0101 000 x:5
    if W: sp = unknown
undefined     1111 x:28                                  undefined()

# Zeros are `andeq r0, r0, r0`, but serve only as padding.
zeros         cond=0:4 0:28                              trap(); idle()
udf           1110 0111 1111 x:12 1111 x:4               trap()
svc           cond:4 1111 x:24                           r0 = unknown; system_call()
b             cond:4 1010 imm[25:2]                      pc += signed(imm)
bl            cond:4 1011 imm[25:2]                      pc += signed(imm); lr = next
ldm stm       cond:4 100 P U x W L Rn!pc list:16         block()
ldr str       cond:4 010 P U B W L Rn Rt imm:12          transfer(indexed(imm), 1 if B else 4)
ldr str       cond:4 011 P U B W L Rn Rt amount:5 type:2 0 Rm
    transfer(indexed(shifted()), 1 if B else 4)

# Multiplication, exclusive access, and the other sizes of loads and stores
mul mla mls   cond:4 0000 0,1,2,3,6:4 Rd!pc x:8 1001 x:4           Rd = unknown
umull ...     cond:4 0000 1xxx Rd2!pc Rd!pc x:4 1001 x:4           Rd = Rd2 = unknown
umaal         cond:4 0000 0100 Rd2!pc Rd!pc x:4 1001 x:4           Rd = Rd2 = unknown
swp           cond:4 0001 0 B 00 Rn Rt!pc 0000 1001 x:4            Rt = Mem[Rn, 4 - 3 * B] = unknown
ldrex lda     cond:4 0001 1001 Rn Rt!pc 11xx 1001 1111             Rt = Mem[Rn, 4]
ldrexd        cond:4 0001 1011 Rn Rt=0,2,4,6,8,10,12:4 111x 1001 1111
    Mem[Rn, 1]; load_multiple(unknown, 3 << Rt, 4)
ldrexb ldrexh  cond:4 0001 11x1 Rn Rt!pc 11xx 1001 1111            Rt = Mem[Rn, 1]
stl           cond:4 0001 1000 Rn 1111 1100 1001 Rt                Mem[Rn, 4] = Rt
stlb stlh     cond:4 0001 11 H 0 Rn 1111 1100 1001 x:4             Mem[Rn, 1 + H] = unknown
strex strexd  cond:4 0001 10 D 0 Rn Rd!pc 111x 1001 x:4            Rd = Mem[Rn, 4 << D] = unknown
strexb strexh  cond:4 0001 11 H 0 Rn Rd!pc 111x 1001 x:4           Rd = Mem[Rn, 1 + H] = unknown
ldrh ldrd ...  cond:4 000 P U 1 W L Rn Rt imm[7:4] 1 op=1,2,3:2 1 imm[3:0]
    transfer_extra(indexed(imm))
ldrh ldrd ...  cond:4 000 P U 0 W L Rn Rt 0000 1 op=1,2,3:2 1 Rm   transfer_extra(indexed(Rm))
undefined     x:4 000 x:17 1xx1 x:4                                undefined()

# In the place of the comparisons that would set no flags
bx bxj        cond:4 0001 0010 4095:12 1,2:4 Rm                    pc = Rm
blx           cond:4 0001 0010 4095:12 0011 Rm                     pc = Rm; lr = next
clz           cond:4 0001 0110 1111 Rd!pc 1111 0001 x:4            Rd = unknown
mrs           cond:4 0001 0x00 x:4 Rd!pc 00xx 0000 0000            Rd = unknown
msr           cond:4 0001 0x10 x:4 1111 00xx 0000 x:4
qadd crc32 ...  cond:4 0001 0xx0 x:4 Rd!pc 00x0 010x x:4           Rd = unknown
eret          cond:4 0001 0110 0:12 0110 1110                      pc = unknown
bkpt hlt hvc smc  1110 0001 0xx0 x:12 0111 x:4
smlalbb ...   cond:4 0001 0100 Rd2!pc Rd!pc x:4 1xx0 x:4           Rd = Rd2 = unknown
smlabb ...    cond:4 0001 0xx0 Rd!pc x:8 1xx0 x:4                  Rd = unknown
movw          cond:4 0011 0000 imm[15:12] Rd!pc imm[11:0]          Rd = imm
movt          cond:4 0011 0100 imm[31:28] Rd!pc imm[27:16]         Rd = Rd & 0xFFFF | imm
nop           cond:4 0011 0010 0000 1111 0:12                      idle()
msr yield ...  cond:4 0011 0x10 x:4 1111 x:12

# Data processing
cmp           cond:4 000 1010 1 Rn 0000 0:8 Rm                     compare(Rn, Rm)
tst teq cmp cmn  cond:4 00x 10xx 1 x:4 0000 x:12
undefined     x:4 00x 10xx x:21                                    undefined()
and           cond:4 001 0000 x Rn Rd rotation[4:1] imm:8          Rd = Rn & arm_immediate()
eor           cond:4 001 0001 x Rn Rd rotation[4:1] imm:8          Rd = Rn ^ arm_immediate()
sub           cond:4 001 0010 x Rn Rd rotation[4:1] imm:8          Rd = Rn - arm_immediate()
rsb           cond:4 001 0011 x Rn Rd rotation[4:1] imm:8          Rd = arm_immediate() - Rn
add           cond:4 001 0100 x Rn Rd rotation[4:1] imm:8          Rd = Rn + arm_immediate()
orr           cond:4 001 1100 x Rn Rd rotation[4:1] imm:8          Rd = Rn | arm_immediate()
mov           cond:4 001 1101 x 0000 Rd rotation[4:1] imm:8        Rd = arm_immediate()
bic           cond:4 001 1110 x Rn Rd rotation[4:1] imm:8          Rd = Rn & ~arm_immediate()
mvn           cond:4 001 1111 x 0000 Rd rotation[4:1] imm:8        Rd = ~arm_immediate()
and           cond:4 000 0000 x Rn Rd amount:5 type:2 0 Rm         Rd = Rn & shifted()
eor           cond:4 000 0001 x Rn Rd amount:5 type:2 0 Rm         Rd = Rn ^ shifted()
sub           cond:4 000 0010 x Rn Rd amount:5 type:2 0 Rm         Rd = Rn - shifted()
rsb           cond:4 000 0011 x Rn Rd amount:5 type:2 0 Rm         Rd = shifted() - Rn
add           cond:4 000 0100 x Rn Rd amount:5 type:2 0 Rm         Rd = Rn + shifted()
orr           cond:4 000 1100 x Rn Rd amount:5 type:2 0 Rm         Rd = Rn | shifted()
mov lsl lsr   cond:4 000 1101 x 0000 Rd amount:5 type:2 0 Rm       Rd = shifted()
mvn           cond:4 000 1111 x 0000 Rd amount:5 type:2 0 Rm       Rd = ~shifted()
lsl mvn ...   cond:4 000 11x1 x 0000 Rd!pc x:12                    Rd = unknown
undefined     x:4 00x 11x1 x:21                                    undefined()
add adc ...   cond:4 000 x:9 Rd!pc x:4 0xx1 x:4                    Rd = unknown
adc sbc ...   cond:4 00x x:9 Rd x:12                               Rd = unknown

# Media
sadd16 ...    cond:4 0110 0x 1,2,3:2 x:4 Rd!pc 1111 0,1,2,3,4,7:3 1 x:4  Rd = unknown
pkhbt         cond:4 0110 1000 x:4 Rd!pc x:6 01 x:4                Rd = unknown
sel           cond:4 0110 1000 x:4 Rd!pc 1111 1011 x:4             Rd = unknown
uxtb sxtah ...  cond:4 0110 1x 0,2,3:2 x:4 Rd!pc xx00 0111 x:4     Rd = unknown
ssat usat     cond:4 0110 1x1x x:4 Rd!pc x:6 01 x:4                Rd = unknown
ssat16 usat16  cond:4 0110 1x10 x:4 Rd!pc 1111 0011 x:4            Rd = unknown
rev rbit ...  cond:4 0110 1x11 1111 Rd!pc 1111 x011 x:4            Rd = unknown
smlad ...     cond:4 0111 0000 Rd!pc x:8 0xx1 x:4                  Rd = unknown
sdiv udiv     cond:4 0111 00x1 Rd!pc 1111 x:4 0001 x:4             Rd = unknown
smlald ...    cond:4 0111 0100 Rd2!pc Rd!pc x:4 0xx1 x:4           Rd = Rd2 = unknown
smmla smmls   cond:4 0111 0101 Rd!pc x:8 0,3:2 x1 x:4              Rd = unknown
usad8         cond:4 0111 1000 Rd!pc x:8 0001 x:4                  Rd = unknown
sbfx ubfx     cond:4 0111 1x1 x:5 Rd!pc x:5 101 x:4                Rd = unknown
bfi bfc       cond:4 0111 110 x:5 Rd!pc x:5 001 x:4                Rd = unknown
"""

_THUMB = """
# 16 bits
lsl lsr asr mov  000 type=0,1,2:2 amount:5 Rm:3 Rd:3     Rd = shifted()
add           0001100 Rm:3 Rn:3 Rd:3                     Rd = Rn + Rm
sub           0001101 Rm:3 Rn:3 Rd:3                     Rd = Rn - Rm
add           0001110 imm:3 Rn:3 Rd:3                    Rd = Rn + imm
sub           0001111 imm:3 Rn:3 Rd:3                    Rd = Rn - imm
mov           00100 Rd:3 imm:8                           Rd = imm
cmp           00101 x:11
add           00110 Rd:3 imm:8                           Rd += imm
sub           00111 Rd:3 imm:8                           Rd -= imm
tst cmp cmn   010000 8,10,11:4 x:6
and           010000 0000 Rm:3 Rd:3                      Rd &= Rm
eor           010000 0001 Rm:3 Rd:3                      Rd ^= Rm
neg           010000 1001 Rm:3 Rd:3                      Rd = -Rm
orr           010000 1100 Rm:3 Rd:3                      Rd |= Rm
mvn           010000 1111 Rm:3 Rd:3                      Rd = ~Rm
adc mul ...   010000 x:7 Rd:3                            Rd = unknown
add           01000100 Rd[3] Rm Rd[2:0]                  Rd += Rm
cmp           01000101 Rn[3] Rm Rn[2:0]                  compare(Rn, Rm)
mov lr, pc    01000110 1 1111 110                        lr = pc | 1
mov           01000110 Rd[3] Rm Rd[2:0]                  Rd = Rm
bx pc         01000111 0 1111 000                        pc &= ~3
bx            01000111 0 Rm 000                          pc = Rm
blx           01000111 1 Rm!pc 000                       pc = Rm; lr = next
ldr           01001 Rt:3 imm[9:2]                        Rt = Mem[(pc & ~3) + imm, 4]
ldrsb ldrsh   0101 x11 Rm:3 Rn:3 Rt:3                    Rt = Mem[Rn + Rm, 1]
ldr str ...   0101 L narrower:2 Rm:3 Rn:3 Rt:3           transfer(Rn + Rm, 4 >> narrower)
ldr           01101 imm[6:2] Rn:3 Rt:3                   Rt = Mem[Rn + imm, 4]
str           01100 imm[6:2] Rn:3 Rt:3                   Mem[Rn + imm, 4] = Rt
ldrb strb     0111 L imm:5 Rn:3 Rt:3                     transfer(Rn + imm, 1)
ldrh strh     1000 L imm[5:1] Rn:3 Rt:3                  transfer(Rn + imm, 2)
ldr           10011 Rt:3 imm[9:2]                        Rt = Mem[sp + imm, 4]
str           10010 Rt:3 imm[9:2]                        Mem[sp + imm, 4] = Rt
adr           10100 Rd:3 imm[9:2]                        Rd = (pc & ~3) + imm
add           10101 Rd:3 imm[9:2]                        Rd = sp + imm
add           1011 0000 0 imm[8:2]                       sp += imm
sub           1011 0000 1 imm[8:2]                       sp -= imm
cbz cbnz      1011 x0 imm[6] 1 imm[5:1] xxx              branch_if(imm)
uxtb ...      1011 0010 x:5 Rd:3                         Rd = unknown
push          1011 L=0:1 10 list[14] list[7:0]           top = sp - 4 * count(list)
    sp = top; transfer_list(top)
pop           1011 L=1:1 10 list[15] list[7:0]           sp += 4 * count(list); transfer_list(sp)
setend setpan  1011 0110 0x01 x000
cps           1011 0110 011x 0xxx
hlt           1011 1010 10 x:6
rev ...       1011 1010 x:5 Rd:3                         Rd = unknown
bkpt          1011 1110 x:8
nop           1011 1111 0000 0000                        idle()
yield ...     1011 1111 x:4 0000
it            1011 1111 state:8                          if_then(state)
ldm stm       1100 L Rn:3 list:8                         Rn += 4 * count(list); transfer_list(Rn)
udf           1101 1110 x:8                              trap()
svc           1101 1111 x:8                              r0 = unknown; system_call()
b<c>          1101 x:4 imm[8:1]                          branch_if(signed(imm))
b             11100 imm[11:1]                            pc = pc + signed(imm) | 1

# Several registers, exclusive access, and tables
ldm stm       1110100 P=0:1 U=1:1 0 W L Rn!pc list[15:14] 0 list[12:0]  block()
ldmdb stmdb   1110100 P=1:1 U=0:1 0 W L Rn!pc list[15:14] 0 list[12:0]  block()
rfe           1110100 0,3:2 0 x 1 x:4 1100 0:12          pc = unknown
srs           1110100 0,3:2 0 W 0 1101 1100 0:7 x:5
    if W: sp = unknown
strex         11101000 0100 Rn x:4 Rd!pc imm[9:2]        Rd = Mem[Rn + imm, 4] = unknown
ldrex         11101000 0101 Rn Rt!pc 1111 imm[9:2]       Rt = Mem[Rn + imm, 4]
tbb tbh       11101000 1101 x:4 1111 0000 000x x:4       pc = unknown
stl stlb stlh  11101000 1100 Rn Rt 1111 10 size=0,1,2:2 1111  Mem[Rn, 1 << size] = Rt
strexb stlex ...  11101000 1100 Rn x:8 x1 size:2 Rd!pc   Rd = Mem[Rn, 1 << size] = unknown
ldrexd ldaexd  11101000 1101 Rn Rt!pc Rt2!pc x111 1111  Rt = Rt2 = Mem[Rn, 1]
ldrexb lda ...  11101000 1101 Rn Rt!pc 1111 1,2,3:2 size:2 1111  Rt = Mem[Rn, 1 << size]
undefined     11101000 x10x x:20                         undefined()
ldrd          11101001 U 10 L=1:1 1111 Rt!pc Rt2!pc imm[9:2]  transfer_pair(moved(pc & ~3, imm))
ldrd strd     1110100 P U 1 W L Rn!pc Rt!pc Rt2!pc imm[9:2]   transfer_pair(indexed(imm))

# Data processing with a shifted register
cmp           1110101 1101 1 Rn 0000 1111 0000 Rm        compare(Rn, Rm)
tst teq cmn cmp  1110101 0,4,8,13:4 1 x:4 0xxx 1111 x:8
mov lsl lsr   1110101 0010 x 1111 0 amount[4:2] Rd!pc amount[1:0] type:2 Rm  Rd = shifted()
mvn           1110101 0011 x 1111 0 amount[4:2] Rd!pc amount[1:0] type:2 Rm  Rd = ~shifted()
and           1110101 0000 x Rn 0 amount[4:2] Rd!pc amount[1:0] type:2 Rm    Rd = Rn & shifted()
orr           1110101 0010 x Rn 0 amount[4:2] Rd!pc amount[1:0] type:2 Rm    Rd = Rn | shifted()
eor           1110101 0100 x Rn 0 amount[4:2] Rd!pc amount[1:0] type:2 Rm    Rd = Rn ^ shifted()
add           1110101 1000 x Rn 0 amount[4:2] Rd!pc amount[1:0] type:2 Rm    Rd = Rn + shifted()
sub           1110101 1101 x Rn 0 amount[4:2] Rd!pc amount[1:0] type:2 Rm    Rd = Rn - shifted()
rsb           1110101 1110 x Rn 0 amount[4:2] Rd!pc amount[1:0] type:2 Rm    Rd = shifted() - Rn
bic orn pkh adc sbc  1110101 1,3,6,10,11:4 x:5 0xxx Rd!pc x:8                Rd = unknown

# With an immediate
tst teq cmn cmp  11110 x 0 0,4,8,13:4 1 x:4 0xxx 1111 x:8
mov           11110 imm[11] 0 0010 x 1111 0 imm[10:8] Rd!pc imm[7:0]  Rd = thumb_immediate()
mvn           11110 imm[11] 0 0011 x 1111 0 imm[10:8] Rd!pc imm[7:0]  Rd = ~thumb_immediate()
and           11110 imm[11] 0 0000 x Rn 0 imm[10:8] Rd!pc imm[7:0]    Rd = Rn & thumb_immediate()
bic           11110 imm[11] 0 0001 x Rn 0 imm[10:8] Rd!pc imm[7:0]    Rd = Rn & ~thumb_immediate()
orr           11110 imm[11] 0 0010 x Rn 0 imm[10:8] Rd!pc imm[7:0]    Rd = Rn | thumb_immediate()
eor           11110 imm[11] 0 0100 x Rn 0 imm[10:8] Rd!pc imm[7:0]    Rd = Rn ^ thumb_immediate()
add           11110 imm[11] 0 1000 x Rn 0 imm[10:8] Rd!pc imm[7:0]    Rd = Rn + thumb_immediate()
sub           11110 imm[11] 0 1101 x Rn 0 imm[10:8] Rd!pc imm[7:0]    Rd = Rn - thumb_immediate()
rsb           11110 imm[11] 0 1110 x Rn 0 imm[10:8] Rd!pc imm[7:0]    Rd = thumb_immediate() - Rn
orn adc sbc   11110 x 0 3,10,11:4 x:5 0xxx Rd!pc x:8                  Rd = unknown
adr           11110 imm[11] 1 00000 1111 0 imm[10:8] Rd!pc imm[7:0]   Rd = (pc & ~3) + imm
adr           11110 imm[11] 1 01010 1111 0 imm[10:8] Rd!pc imm[7:0]   Rd = (pc & ~3) - imm
addw          11110 imm[11] 1 00000 Rn 0 imm[10:8] Rd!pc imm[7:0]     Rd = Rn + imm
subw          11110 imm[11] 1 01010 Rn 0 imm[10:8] Rd!pc imm[7:0]     Rd = Rn - imm
movw          11110 imm[11] 1 00100 imm[15:12] 0 imm[10:8] Rd!pc imm[7:0]      Rd = imm
movt          11110 imm[27] 1 01100 imm[31:28] 0 imm[26:24] Rd!pc imm[23:16]
    Rd = Rd & 0xFFFF | imm
ubfx ssat ...  11110 0 1 1 0,1,2,3,4,5,6:3 0 x:4 0xxx Rd!pc xx0 x:5   Rd = unknown

# Branches and the system
bl            11110 imm[24|21:12] 11 imm[23] 1 imm[22|11:1]     pc = far_target() | 1; lr = next
blx           11110 imm[24|21:12] 11 imm[23] 0 imm[22|11:2] 0   pc = far_target() & ~3; lr = next
b             11110 imm[24|21:12] 10 imm[23] 1 imm[22|11:1]     pc = far_target() | 1
nop           11110 0111010 1111 1000 0:12               idle()
cps yield ...  11110 0111010 1111 1000 0 x:11
dmb clrex ...  11110 0111011 1111 1000 1111 x:8
msr           11110 011100x x:4 1000 x:12
mrs           11110 011111x x:4 1000 Rd!pc x:8           Rd = unknown
bxj           11110 0111100 Rm 1000 1111 0:8             pc = Rm
subs pc, lr   11110 0111101 1110 1000 1111 imm:8         pc = lr - imm
hvc smc       11110 111111x x:4 1000 x:12
udf           11110 1111111 x:4 1010 x:12                trap()
undefined     11110 x 111 x:7 10x0 x:12                  undefined()
b<c>          11110 imm[20] x:4 imm[17:12] 10 imm[18] 0 imm[19|11:1]  branch_if(signed(imm))

# Loads and stores of one register
pld pli       1111100 x 1 0x 1 x:4 1111 x:12
pld pli       1111100 x 0 0x 1 1111 1111 x:12
pld pli       1111100 x 0 0x 1 x:4 1111 1100 x:8
pld pli       1111100 x 0 0x 1 x:4 1111 000000 x:6
undefined     1111100 x x 11 x:21                        undefined()
undefined     1111100 1 x 10 x:21                        undefined()
undefined     1111100 1 x xx 0 x:20                      undefined()
ldr ldrb ...  1111100 x U size:2 1 1111 Rt imm:12        Rt = Mem[moved(pc & ~3, imm), 1 << size]
ldr str ...   1111100 x 1 size:2 L Rn!pc Rt imm:12       transfer(Rn + imm, 1 << size)
undefined     1111100 x 0 xx x x:8 1 0x0 x:8             undefined()
ldr str ...   1111100 x 0 size:2 L Rn!pc Rt 1 P U W imm:8  transfer(indexed(imm), 1 << size)
ldr str ...   1111100 x 0 size:2 L Rn!pc Rt 000000 amount:2 Rm
    transfer(Rn + (Rm << amount), 1 << size)

# Data processing with registers
lsl lsr ...   11111010 0xxx x:4 1111 Rd!pc 0000 x:4                Rd = unknown
uxtb sxtah ...  11111010 0 0,1,2,3,4,5:3 x:4 1111 Rd!pc 10xx x:4   Rd = unknown
sadd16 ...    11111010 1 0,1,2,4,5,6:3 x:4 1111 Rd!pc 0x 0,1,2:2 x:4  Rd = unknown
clz rev sel ...  11111010 1 0,1,2,3,4,5:3 x:4 1111 Rd!pc 10xx x:4  Rd = unknown
mul mla ...   11111011 0xxx x:8 Rd!pc 00xx x:4                     Rd = unknown
sdiv udiv     11111011 10x1 x:4 1111 Rd!pc 1111 x:4                Rd = unknown
umull ...     11111011 1xx0 x:4 Rd!pc Rd2!pc 0000 x:4              Rd = Rd2 = unknown
smlalbb smlald  11111011 1100 x:4 Rd!pc Rd2!pc 8,9,10,11,12,13:4 x:4  Rd = Rd2 = unknown
smlsld        11111011 1101 x:4 Rd!pc Rd2!pc 110x x:4              Rd = Rd2 = unknown
umaal         11111011 1110 x:4 Rd!pc Rd2!pc 0110 x:4              Rd = Rd2 = unknown
vadd ...      111x 1111 x:24
"""

ARM = PatternTable(
    _SHARED.format(cond="cond:4", element="11110100") + _ARM,
    _HELPERS,
    _REGISTERS,
    unit=4,
    key=20,
    pc_offset=8,
)
THUMB = PatternTable(
    _SHARED.format(cond="111x", element="11111001") + _THUMB,
    _HELPERS,
    _REGISTERS,
    unit=2,
    key=8,
    pc_offset=4,
)


def decoder(arch: Arch) -> InstructionDecoder:
    return Interworking(even=lambda: matcher_for(arch, ARM), odd=lambda: matcher_for(arch, THUMB))
