"""PowerPC, by the Power ISA 3.1. patterns.py has the notation.

An instruction that touches no general register, no memory and not the pc needs no pattern.
"""

from unspool.arch.effects import InstructionDecoder
from unspool.arch.model import Arch
from unspool.arch.patterns import PatternTable, Register
from unspool.arch.semantics import matcher_for

_REGISTERS = {**dict.fromkeys(("RT", "RS", "RA", "RB"), Register(5)), "RA|0": Register(5, zero=0)}

_HELPERS = """
def displaced():  # the form with update has the odd opcode
    address = RA + signed(D)
    if op & 1: RA = address
    return address

def indexed():  # and here, the extended opcode that is greater by 32
    address = RA + RB
    if XO & 32: RA = address
    return address

def prefixed():
    return (pc if R else RA) + signed(D)

def branch(target):
    pc = target
    if LK: lr = next
    if not BO & 4: ctr -= 1
    if BO & 20 != 20: conditional()

def up_to_r31(first):
    return 0xFFFFFFFF << first & 0xFFFFFFFF
"""

_ONLY_64_BIT = """
# A traceback table follows a function: a zero word, the version, the language, flags, and how many
# registers of each kind are saved. Where all up to those counts is zero, only the rest tells it
# from padding before a function.
traceback     0:32                                       trap(); idle()
    flagged = byte(5) < 16 and byte(5) | byte(6) | byte(7)
    counted = not byte(5) | byte(6) | byte(7) | byte(10) | byte(11) and byte(8) & 127 < 19
    if not byte(4) and (flagged or counted): set_size(12)

paddi         1:6 100 xx R xx D[33:16] 14:6 RT RA|0 D[15:0]        RT = prefixed()
pld           1:6 000 xx R xx D[33:16] 57:6 RT RA|0 D[15:0]        RT = Mem[prefixed(), 8]
plwz plbz plhz plha  1:6 100 xx R xx D[33:16] 32,34,40,42:6 RT RA|0 D[15:0]
    RT = Mem[prefixed(), 1]
plwa          1:6 000 x:23 41:6 RT x:21                            RT = unknown
plq           1:6 000 x:23 56:6 RT[4:1] x:22                       RT = RT[1] = unknown
pstd          1:6 000 xx R xx D[33:16] 61:6 RS RA|0 D[15:0]        Mem[prefixed(), 8] = RS
pstb          1:6 100 xx R xx D[33:16] 38:6 x:5 RA|0 D[15:0]       Mem[prefixed(), 1] = unknown
psth          1:6 100 xx R xx D[33:16] 44:6 x:5 RA|0 D[15:0]       Mem[prefixed(), 2] = unknown
pstw pstfs    1:6 100 xx R xx D[33:16] 36,52:6 x:5 RA|0 D[15:0]    Mem[prefixed(), 4] = unknown
pstfd         1:6 100 xx R xx D[33:16] 54:6 x:5 RA|0 D[15:0]       Mem[prefixed(), 8] = unknown
pstxssp       1:6 000 xx R xx D[33:16] 47:6 x:5 RA|0 D[15:0]       Mem[prefixed(), 4] = unknown
pstxsd        1:6 000 xx R xx D[33:16] 46:6 x:5 RA|0 D[15:0]       Mem[prefixed(), 8] = unknown
pstxv pstq    1:6 000 xx R xx D[33:16] 54,55,60:6 x:5 RA|0 D[15:0]  Mem[prefixed(), 16] = unknown
pstxvp        1:6 000 xx R xx D[33:16] 62:6 x:5 RA|0 D[15:0]       Mem[prefixed(), 32] = unknown
others        1:6 x:58

cmpw cmplw    31:6 x:4 0 x:10 0,32:10 x
sldi rldicr   30:6 RS RA sh[4:0] me[4:0|5] 1:3 sh[5] x   RA = RS << sh if sh + me == 63 else unknown
clrldi rldicl  30:6 RS RA 0:5 mb[4:0|5] 0:3 0 x          RA = RS & ~0 >> mb if mb else RS
rldic         30:6 RS RA sh[4:0] mb[4:0|5] 2:3 sh[5] x
    RA = RS << sh & ~0 >> mb if sh + mb < 64 else unknown
"""

_PATTERNS = """
illegal       0:6 x:26                                   trap(); idle()
twi tdi       2,3:6 31:5 x:21                            trap()

# Branches. A call to the very next instruction reads the pc, unless a function starts there.
bl            18:6 1:24 0 1                              lr = next
b bl          18:6 LI[25:2] AA LK                        pc = signed(LI) if AA else pc + signed(LI)
    if LK: lr = next
bcl 20,31     16:6 20:5 31:5 BD[15:2] 0 1                pc += signed(BD); lr = next; no_call()
bcl           16:6 BO:5 x:5 1:14 0 1                     lr = next
    if not BO & 4: ctr -= 1
bc            16:6 BO:5 x:5 BD[15:2] AA LK
    branch(signed(BD) if AA else pc + signed(BD))
bclr          19:6 BO:5 x:10 16:10 LK                    branch(lr)
bcctr         19:6 BO:5 x:10 528:10 LK                   branch(ctr)
bctar         19:6 BO:5 x:10 560:10 LK                   branch(unknown)
rfid rfi rfscv rfebb hrfid  19:6 x:15 18,50,82,146,274:10 x  pc = unknown
addpcis       19:6 RT D[21:17] D[31:22] 2:5 D[16]        RT = next + signed(D)
scv           17:6 x:24 01                               r3 = lr = ctr = unknown; system_call()
sc            17:6 x:26                                  r3 = unknown; system_call()

# Arithmetic with an immediate
addi          14:6 RT RA|0 SI:16                         RT = RA + signed(SI)
addis         15:6 RT RA|0 SI[31:16]                     RT = RA + signed(SI)
addic         12,13:6 RT RA SI:16                        RT = RA + signed(SI)
subfic        8:6 RT RA SI:16                            RT = signed(SI) - RA
mulli         7:6 RT x:21                                RT = unknown
ori nop       24:6 RS RA UI:16                           RA = RS | UI
oris          25:6 RS RA UI[31:16]                       RA = RS | UI
xori          26:6 RS RA UI:16                           RA = RS ^ UI if UI else RS
xoris         27:6 RS RA UI[31:16]                       RA = RS ^ UI
andi.         28:6 RS RA UI:16                           RA = RS & UI
andis.        29:6 RS RA UI[31:16]                       RA = RS & UI
rlwimi rlwinm rlwnm rldicl ...  20,21,23,30:6 x:5 RA x:16  RA = unknown

# Loads and stores with a displacement
lwz           op=32,33:6 RT RA|0 D:16                    RT = Mem[displaced(), 4]
lbz           op=34,35:6 RT RA|0 D:16                    RT = Mem[displaced(), 1]
lhz lha       op=40,41,42,43:6 RT RA|0 D:16              RT = Mem[displaced(), 2]
ld            58:6 RT RA|0 D[15:2] op=0,1:2              RT = Mem[displaced(), 8]
lwa           58:6 RT RA|0 D[15:2] 2:2                   RT = Mem[RA + signed(D), 4]
lq            56:6 RT[4:1] x:22                          RT = RT[1] = unknown
lfs lfd       op=48,49,50,51:6 x:5 RA|0 D:16             Mem[displaced(), 1]
lxsd lxssp    57:6 x:5 RA|0 D[15:2] 1x                   Mem[RA + signed(D), 1]
lxv           61:6 x:5 RA|0 D[15:4] x 1:3                Mem[RA + signed(D), 16]
stw           op=36,37:6 RS RA|0 D:16                    Mem[displaced(), 4] = RS
stb           op=38,39:6 RS RA|0 D:16                    Mem[displaced(), 1] = RS
sth           op=44,45:6 RS RA|0 D:16                    Mem[displaced(), 2] = RS
std           62:6 RS RA|0 D[15:2] op=0,1:2              Mem[displaced(), 8] = RS
stq           62:6 x:5 RA|0 D[15:2] 2:2                  Mem[RA + signed(D), 16] = unknown
stfs          op=52,53:6 x:5 RA|0 D:16                   Mem[displaced(), 4] = unknown
stfd          op=54,55:6 x:5 RA|0 D:16                   Mem[displaced(), 8] = unknown
stfdp         61:6 x:5 RA|0 D[15:2] 0:2                  Mem[RA + signed(D), 16] = unknown
stxsd         61:6 x:5 RA|0 D[15:2] 2:2                  Mem[RA + signed(D), 8] = unknown
stxssp        61:6 x:5 RA|0 D[15:2] 3:2                  Mem[RA + signed(D), 4] = unknown
stxv          61:6 x:5 RA|0 D[15:4] x 5:3                Mem[RA + signed(D), 16] = unknown
stxvp         6:6 x:5 RA|0 D[15:4] 1:4                   Mem[RA + signed(D), 32] = unknown
lmw           46:6 first:5 RA|0 D:16      load_multiple(RA + signed(D), up_to_r31(first), 4)
stmw          47:6 first:5 RA|0 D:16      store_multiple(RA + signed(D), up_to_r31(first), 4)

# Opcode 31, the commonest first
or mr         31:6 RS RA RB 444:10 x                     RA = RS | RB
cmp cmpl      31:6 x:5 RA RB 0,32:10 x                   compare(RA, RB)
add addc      31:6 RT RA RB x 266,10:9 x                 RT = RA + RB
subf subfc    31:6 RT RA RB x 40,8:9 x                   RT = RB - RA
mflr          31:6 RT 8:5 0:5 339:10 x                   RT = lr
mtlr          31:6 RS 8:5 0:5 467:10 x                   lr = RS
mfctr         31:6 RT 9:5 0:5 339:10 x                   RT = ctr
mtctr         31:6 RS 9:5 0:5 467:10 x                   ctr = RS
neg           31:6 RT RA x:6 104:9 x                     RT = -RA
and           31:6 RS RA RB 28:10 x                      RA = RS & RB
xor           31:6 RS RA RB 316:10 x                     RA = RS ^ RB
extsw extsh extsb extswsli        31:6 x:5 RA x:5 986,922,954,890,891:10 x      RA = unknown
lwzx lwarx lwepx  31:6 RT RA|0 RB XO=23,55,20,31:10 x    RT = Mem[indexed(), 4]
ldx ldarx ldepx  31:6 RT RA|0 RB XO=21,53,84,29:10 x     RT = Mem[indexed(), 8]
lbzx          31:6 RT RA|0 RB XO=87,119:10 x             RT = Mem[indexed(), 1]
stwx          31:6 RS RA|0 RB XO=151,183:10 x            Mem[indexed(), 4] = RS
stdx          31:6 RS RA|0 RB XO=149,181:10 x            Mem[indexed(), 8] = RS
stbx          31:6 RS RA|0 RB XO=215,247:10 x            Mem[indexed(), 1] = RS
sthx          31:6 RS RA|0 RB XO=407,439:10 x            Mem[indexed(), 2] = RS
lhzx lhax lwax  31:6 RT RA|0 RB XO=279,311,343,375,341,373:10 x  RT = Mem[indexed(), 1]
tw td         31:6 31:5 x:10 4,68:10 x                   trap()

andc nor eqv orc nand cmpb        31:6 x:5 RA x:5 60,124,284,412,476,508:10 x   RA = unknown
slw srw sraw srawi                31:6 x:5 RA x:5 24,536,792,824:10 x           RA = unknown
sld srd srad sradi                31:6 x:5 RA x:5 27,539,794,826,827:10 x       RA = unknown
cntlzw cntlzd cnttzw cnttzd       31:6 x:5 RA x:5 26,58,538,570:10 x            RA = unknown
popcntb popcntw popcntd prtyw prtyd  31:6 x:5 RA x:5 122,378,506,154,186:10 x   RA = unknown
bpermd cdtbcd cbcdtd brw brd brh  31:6 x:5 RA x:5 252,282,314,155,187,219:10 x  RA = unknown
cfuged cntlzdm cnttzdm pdepd pextd  31:6 x:5 RA x:5 220,59,571,156,188:10 x     RA = unknown
mfvsrd mfvsrwz mfvsrld dlmzb      31:6 x:5 RA x:5 51,115,307,78:10 x            RA = unknown
adde subfe addme subfme addze subfze  31:6 RT x:11 138,136,234,232,202,200:9 x  RT = unknown
mullw mulld mulhw mulhwu mulhd mulhdu  31:6 RT x:11 235,233,75,11,73,9:9 x      RT = unknown
divw divwu divd divdu modsw modsd  31:6 RT x:11 491,459,489,457,267,265:9 x     RT = unknown
divwe divweu divde divdeu addg6s  31:6 RT x:11 427,395,425,393,74:9 x           RT = unknown
addex                             31:6 RT x:12 170:8 x                          RT = unknown
isel                              31:6 RT x:15 15:5 x                           RT = unknown
setb setbc setbcr setnbc setnbcr  31:6 RT x:10 128,384,416,448,480:10 x         RT = unknown
mfcr mfspr mftb mfmsr darn mfbhrbe  31:6 RT x:10 19,339,371,83,755,302:10 x     RT = unknown
mfsr mfsrin mfdcr mfpmr eciwx     31:6 RT x:10 595,659,323,334,310:10 x         RT = unknown
slbmfev slbmfee slbfee.           31:6 RT x:10 851,915,979:10 x                 RT = unknown
lbepx lhepx mfapidi               31:6 RT x:10 95,287,275:10 x                  RT = unknown
lwzcix lhzcix lbzcix ldcix        31:6 RT x:10 789,821,853,885:10 x             RT = unknown

lbarx lharx lhbrx lwbrx ldbrx  31:6 RT RA|0 RB 52,116,790,534,532:10 x  RT = Mem[RA + RB, 1]
lqarx         31:6 RT[4:1] x:11 276:10 x                 RT = RT[1] = unknown
lwat          31:6 RT RA|0 x:5 582:10 x                  RT = Mem[RA, 4] = unknown
ldat          31:6 RT RA|0 x:5 614:10 x                  RT = Mem[RA, 8] = unknown
lfsx lfdx     31:6 x:5 RA|0 RB XO=535,567,599,631:10 x   Mem[indexed(), 1]
lfiwax lfiwzx lxsdx lxsiwzx lxsiwax lxsspx  31:6 x:5 RA|0 RB 855,887,588,12,76,524:10 x
    Mem[RA + RB, 1]
lvx lvxl lxvdsx  31:6 x:5 RA|0 RB 103,359,332:10 x       Mem[RA + RB, 1]
lxvx lxvd2x lxvw4x lxvb16x  31:6 x:5 RA|0 RB 268,844,780,876:10 x  Mem[RA + RB, 16]
lxvl lxvll    31:6 x:5 RA|0 x:5 269,301:10 x
    if number(RA): Mem[RA, 1]
lswi          31:6 first:5 x:5 NB:5 597:10 x
    registers = (1 << ((NB or 32) + 3 >> 2)) - 1 << first
    load_multiple(unknown, (registers | registers >> 32) & 0xFFFFFFFF, 4)
lswx          31:6 first:5 x:10 533:10 x                 load_multiple(unknown, up_to_r31(first), 4)
stswi         31:6 x:5 RA|0 NB:5 725:10 x                Mem[RA, NB or 32] = unknown
stfsx         31:6 x:5 RA|0 RB XO=663,695:10 x           Mem[indexed(), 4] = unknown
stfdx         31:6 x:5 RA|0 RB XO=727,759:10 x           Mem[indexed(), 8] = unknown
stwat         31:6 x:5 RA|0 x:5 710:10 x                 Mem[RA, 4] = unknown
stdat         31:6 x:5 RA|0 x:5 742:10 x                 Mem[RA, 8] = unknown
stxvl stxvll  31:6 x:5 RA|0 x:5 397,429:10 x             Mem[RA, 1] = unknown
hashst        31:6 D[7:3] RA x:5 722,658:10 D[8]         Mem[RA + (D - 512), 8] = unknown

# AltiVec's stores round the address down. On the stack, compilers give them one that is aligned.
stbcx. stbcix stvebx    31:6 x:5 RA|0 RB 694,981,135:10 x         Mem[RA + RB, 1] = unknown
stxsibx stxvrbx         31:6 x:5 RA|0 RB 909,141:10 x             Mem[RA + RB, 1] = unknown
stswx dcbz              31:6 x:5 RA|0 RB 661,1014:10 x            Mem[RA + RB, 1] = unknown
sthcx. sthcix sthbrx    31:6 x:5 RA|0 RB 726,949,918:10 x         Mem[RA + RB, 2] = unknown
stvehx stxsihx stxvrhx  31:6 x:5 RA|0 RB 167,941,173:10 x         Mem[RA + RB, 2] = unknown
stwcx. stwcix stwbrx    31:6 x:5 RA|0 RB 150,917,662:10 x         Mem[RA + RB, 4] = unknown
stfiwx stvewx ecowx     31:6 x:5 RA|0 RB 983,199,438:10 x         Mem[RA + RB, 4] = unknown
stxsiwx stxsspx stxvrwx  31:6 x:5 RA|0 RB 140,652,205:10 x        Mem[RA + RB, 4] = unknown
stdcx. stdcix stdbrx    31:6 x:5 RA|0 RB 214,1013,660:10 x        Mem[RA + RB, 8] = unknown
stxsdx stxvrdx          31:6 x:5 RA|0 RB 716,237:10 x             Mem[RA + RB, 8] = unknown
stqcx. stfdpx stvx stvxl  31:6 x:5 RA|0 RB 182,919,231,487:10 x   Mem[RA + RB, 16] = unknown
stxvx stxvd2x ...       31:6 x:5 RA|0 RB 396,972,908,940,1004:10 x  Mem[RA + RB, 16] = unknown
stxvpx                  31:6 x:5 RA|0 RB 461:10 x                 Mem[RA + RB, 32] = unknown

# Among the vector instructions
maddhd maddhdu maddld   4:6 RT x:15 48,49,51:6                               RT = unknown
vextublx ... vgnb       4:6 RT x:10 1549,1613,1677,1805,1869,1933,1228:11    RT = unknown
vclzlsbb vctzlsbb       4:6 RT 0000x x:5 1538:11                             RT = unknown
vextractbm vcntmbb ...  4:6 RT x1xxx x:5 1602:11                             RT = unknown

others        x:32
"""


def table(arch: Arch) -> PatternTable:
    patterns = _ONLY_64_BIT + _PATTERNS if arch.word == 8 else _PATTERNS
    return PatternTable(patterns, _HELPERS, _REGISTERS, unit=4, key=24)


def decoder(arch: Arch) -> InstructionDecoder:
    return matcher_for(arch, table(arch))
