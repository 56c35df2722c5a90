"""A64, by the Arm Architecture Reference Manual's index of encodings. patterns.py has the notation.

An instruction that touches no general register, no memory and not the pc needs no pattern.
"""

from unspool.arch.effects import InstructionDecoder
from unspool.arch.model import Arch
from unspool.arch.patterns import PatternTable, Register
from unspool.arch.semantics import matcher_for

_REGISTERS = {
    **dict.fromkeys(("Xd", "Xn", "Xm", "Xs", "Xt", "Xt2"), Register(5, zero=31)),
    **dict.fromkeys(("Xd|SP", "Xn|SP"), Register(5)),
}

_HELPERS = """
def sized(value):
    return value if sf else value & 0xFFFFFFFF

def shifted():
    return Xm << imm if shift == 0 else sized(Xm) >> imm if shift == 1 else unknown

def extended(amount):
    return (Xm if option & 3 == 3 else Xm & 0xFFFFFFFF if option == 2 else unknown) << amount

def index(amount):  # of a load or a store, where it is often an `int`
    return ((Xm & 0xFFFFFFFF ^ 1 << 31) - (1 << 31)) << amount if option == 6 else extended(amount)

def bit_mask():  # a run of ones, rotated within an element, which is repeated
    length = 1 << bit_length(N << 6 | imms ^ 63) - 1
    ones = (2 << (imms & length - 1)) - 1
    rotation = immr & length - 1
    element = (1 << length) - 1
    return ((ones >> rotation | ones << length - rotation) & element) * (~0 // element)

def indexed(offset):  # [Xn, #offset], [Xn, #offset]! or [Xn], #offset
    moved = Xn + offset
    if W: Xn = moved
    return Xn if W and not P else moved

def transfer(address):
    if opc == 0: Mem[address, 1 << size] = Xt
    elif opc == 1: Xt = Mem[address, 1 << size]
    elif size != 3: Xt = Mem[address, 1 << size]  # it extends the sign; size 3 is a prefetch

def transfer_pair(address, size):
    if L: Xt = Mem[address, size]; Xt2 = Mem[address + size, size]
    else: Mem[address, size] = Xt; Mem[address + size, size] = Xt2

def vector_scale():
    return 4 if opc & 2 else size

def transfer_vector(address):
    if not opc & 1: Mem[address, 1 << vector_scale()] = unknown
    else: Mem[address, 1 << vector_scale()]

def structures(size):
    if not L: Mem[Xn, size] = unknown
    else: Mem[Xn, size]
    if W: Xn += size if number(Xm) == 31 else Xm

def branch_if(offset):
    pc += offset
    conditional()
"""

_PATTERNS = """
udf           0:16 imm:16                                trap()
    if not imm: idle()

# Data processing with an immediate
adr           0 imm[1:0] 10000 imm[20:2] Xd              Xd = pc + signed(imm)
adrp          1 imm[13:12] 10000 imm[32:14] Xd           Xd = (pc & ~0xFFF) + signed(imm)
add           sf 00 100010 sh imm:12 Xn|SP Xd|SP         Xd = sized(Xn + (imm << 12 * sh))
adds          sf 01 100010 sh imm:12 Xn|SP Xd            Xd = sized(Xn + (imm << 12 * sh))
sub           sf 10 100010 sh imm:12 Xn|SP Xd|SP         Xd = sized(Xn - (imm << 12 * sh))
cmp           x 11 100010 x:18 11111
subs          sf 11 100010 sh imm:12 Xn|SP Xd            Xd = sized(Xn - (imm << 12 * sh))
addg subg     1 x 0 1000110 x:17 Xd|SP                   Xd = unknown
and           sf 00 100100 N immr:6 imms:6 Xn Xd|SP      Xd = Xn & sized(bit_mask())
orr           sf 01 100100 N immr:6 imms:6 Xn Xd|SP      Xd = sized(Xn | bit_mask())
eor           sf 10 100100 N immr:6 imms:6 Xn Xd|SP      Xd = sized(Xn ^ bit_mask())
movn          sf 00 100101 hw[5:4] imm:16 Xd             Xd = sized(~(imm << hw))
movz          sf 10 100101 hw[5:4] imm:16 Xd             Xd = imm << hw
movk          sf 11 100101 hw[5:4] imm:16 Xd
    Xd = Xd & sized(~(0xFFFF << hw)) | imm << hw
ands ubfm extr ...  xxx 100 x:21 Xd                      Xd = unknown

# Branches, exceptions and the system
b             000101 imm[27:2]                           pc += signed(imm)
bl            100101 imm[27:2]                           pc += signed(imm); x30 = next
b.al          01010100 imm[20:2] x 111x                  pc += signed(imm)
b.cond        01010100 imm[20:2] x:5                     branch_if(signed(imm))
cbz cbnz      x 011010 x imm[20:2] x:5                   branch_if(signed(imm))
tbz tbnz      x 011011 x x:5 imm[15:2] x:5               branch_if(signed(imm))
cb<cc>        x 111010 x x:10 imm[10:2] x:5              branch_if(signed(imm))
retaa retab   1101011 0010 11111 00001x 11111 x:5        pc = x30
retaasppc     0101010100 x x:16 11111                    pc = x30
ret           1101011 0010 11111 000000 Xn 00000         pc = Xn
br braa       1101011 x000 11111 0000xx Xn x:5           pc = Xn
blr blraa     1101011 x001 11111 0000xx Xn x:5           pc = Xn; x30 = next
eret drps     1101011 010x 11111 0000xx 11111 x:5        pc = unknown
svc           11010100 000 x:16 00001                    x0 = unknown; system_call()
brk hlt       11010100 1,2:3 x:21                        trap()
nop           1101010100 0 00 011 0010 0000 000 11111    idle()
dc zva        1101010100 0 01 011 0111 0100 001 Xt       Mem[Xt, 1] = unknown
mrs sysl      1101010100 1 x:16 Xt                       Xt = unknown
mrrs          1101010101 1 1 x:15 Xt[4:1] 0              Xt = Xt[1] = unknown

# Loads and stores
ldr str       size:2 111 0 01 opc:2 imm:12 Xn|SP Xt      transfer(Xn + (imm << size))
ldr str ldur  size:2 111 0 00 opc:2 0 imm:9 P W Xn|SP Xt  transfer(indexed(signed(imm)))
ldr str       size:2 111 0 00 opc:2 1 Xm option:3 S 10 Xn|SP Xt
    transfer(Xn + index(S * size))
ldr str       size:2 111 1 01 opc:2 imm:12 Xn|SP x:5
    transfer_vector(Xn + (imm << vector_scale()))
ldr str ldur  size:2 111 1 00 opc:2 0 imm:9 P W Xn|SP x:5
    transfer_vector(indexed(signed(imm)))
ldr str       size:2 111 1 00 opc:2 1 Xm option:3 S 10 Xn|SP x:5
    transfer_vector(Xn + index(S * vector_scale()))
ldp stp       10 101 0 0 P W L imm[9:3] Xt2 Xn|SP Xt     transfer_pair(indexed(signed(imm)), 8)
ldp stp       00 101 0 0 P W L imm[8:2] Xt2 Xn|SP Xt     transfer_pair(indexed(signed(imm)), 4)
ldpsw         01 101 0 0 P W L=1:1 imm[8:2] Xt2 Xn|SP Xt  transfer_pair(indexed(signed(imm)), 4)
stgp          01 101 0 0 P W L=0:1 imm[10:4] Xt2 Xn|SP Xt  transfer_pair(indexed(signed(imm)), 8)
ldp stp       opc:2 101 1 0 P W L imm:7 x:5 Xn|SP x:5
    address = indexed(signed(imm) << 2 + opc)
    if not L: Mem[address, 8 << opc] = unknown
    else: Mem[address, 8 << opc]
ldr           0 size 011 0 00 imm[20:2] Xt               Xt = Mem[pc + signed(imm), 4 << size]
ldrsw         10 011 0 00 imm[20:2] Xt                   Xt = Mem[pc + signed(imm), 4]
ldr           opc=0,1,2:2 011 1 00 imm[20:2] x:5         Mem[pc + signed(imm), 4 << opc]
ldraa ldrab   11 111 0 00 x imm[12] 1 imm[11:3] W 1 Xn|SP Xt
    if W: Xn += signed(imm)
    Xt = Mem[Xn + signed(imm), 8]

# Exclusive, ordered and atomic ones
stxr          size:2 001000 000 Xs x:6 Xn|SP x:5         Xs = Mem[Xn, 1 << size] = unknown
stxp          1 size 001000 001 Xs x:6 Xn|SP x:5         Xs = Mem[Xn, 8 << size] = unknown
ldxp          1 size 001000 0 L=1:1 1 x:6 Xt2 Xn|SP Xt   transfer_pair(Xn, 4 << size)
ldxr ldar     size:2 001000 x10 x:11 Xn|SP Xt            Xt = Mem[Xn, 1 << size]
stlr          size:2 001000 100 x:11 Xn|SP Xt            Mem[Xn, 1 << size] = Xt
cas           size:2 001000 1x1 Xs x:6 Xn|SP x:5         Xs = Mem[Xn, 1 << size] = unknown
casp          0 size 001000 0x1 Xs[4:1] 0 x:6 Xn|SP x:5
    Xs = Xs[1] = Mem[Xn, 8 << size] = unknown
ldapr         size:2 111000 101 x:5 110000 Xn|SP Xt      Xt = Mem[Xn, 1 << size]
ld64b         11 111000 001 11111 110100 Xn|SP Xt
    load_multiple(Xn, 0xFF << number(Xt) & 0x7FFFFFFF, 8)
st64b st64bv  11 111000 001 Xs 9,10,11:4 00 Xn|SP x:5    Xs = Mem[Xn, 64] = unknown
ldadd swp ...  size:2 111000 xx1 x:9 00 Xn|SP Xt         Xt = Mem[Xn, 1 << size] = unknown
ldclrp swpp   0x 011001 xx1 Xt2 x:4 00 Xn|SP Xt          Xt = Xt2 = Mem[Xn, 16] = unknown
ldapur stlur  size:2 011001 opc:2 0 imm:9 00 Xn|SP Xt    transfer(Xn + signed(imm))
ldapur stlur  size:2 011101 opc:2 0 imm:9 10 Xn|SP x:5   transfer_vector(Xn + signed(imm))
ldiapp stilp  1 size 011001 0 L 0 Xt2 000 stays 10 Xn|SP Xt
    if not stays: Xn += 8 << size if L else -8 << size
    transfer_pair(Xn if L or stays else Xn - (8 << size), 4 << size)
ldapr         1 size 011001 110 0:9 10 Xn|SP Xt          Xn += 4 << size; Xt = Mem[Xn, 4 << size]
stlr          1 size 011001 100 0:9 10 Xn|SP Xt
    Xn -= 4 << size; Mem[Xn - (4 << size), 4 << size] = Xt

# Vectors of structures, memory tags, and copying
ld1 st1       0 Q 001100 W L 0 Xm 0111 xx Xn|SP x:5      structures(8 << Q)
ld2 st2 ld1   0 Q 001100 W L 0 Xm 10x0 xx Xn|SP x:5      structures(16 << Q)
ld3 st3 ld1   0 Q 001100 W L 0 Xm 01x0 xx Xn|SP x:5      structures(24 << Q)
ld4 st4 ld1   0 Q 001100 W L 0 Xm 00x0 xx Xn|SP x:5      structures(32 << Q)
ld1r ...      0 x 001101 W L n[0] Xm 11 n[1] x size:2 Xn|SP x:5  structures(n + 1 << size)
ld1 st1 ...   0 x 001101 W L n[0] Xm 10 n[1] 0 01 Xn|SP x:5      structures(n + 1 << 3)
ld1 st1 ...   0 x 001101 W L n[0] Xm size:2 n[1] xxx Xn|SP x:5   structures(n + 1 << size)
ldg ldgm      11011001 x11 x:9 00 x:5 Xt                 Xt = unknown
stgm stzgm    11011001 x01 x:9 00 x:10
stg stzg st2g  11011001 two zeroes 1 imm[12:4] P W Xn|SP x:5
    address = indexed(signed(imm))
    if zeroes: Mem[address, 16 << two] = unknown
set           xx 011x01 110 x:9 01 Xn Xd                 Xd = Xn = Mem[Xd, 1] = unknown
cpy           xx 011x01 xx0 Xs x:4 01 Xn Xd              Xd = Xs = Xn = Mem[Xd, 1] = unknown

# Data processing with registers
mov           sf 01 01010 000 Xm 000000 11111 Xd         Xd = sized(Xm)
and ands      sf 0,3:2 01010 shift:2 0 Xm imm:6 Xn Xd    Xd = sized(Xn & shifted())
orr           sf 01 01010 shift:2 0 Xm imm:6 Xn Xd       Xd = sized(Xn | shifted())
eor           sf 10 01010 shift:2 0 Xm imm:6 Xn Xd       Xd = sized(Xn ^ shifted())
cmp           x 11 01011 xx0 x:16 11111
add adds      sf 0x 01011 shift:2 0 Xm imm:6 Xn Xd       Xd = sized(Xn + shifted())
sub subs      sf 1x 01011 shift:2 0 Xm imm:6 Xn Xd       Xd = sized(Xn - shifted())
add           sf 00 01011 001 Xm option:3 imm:3 Xn|SP Xd|SP  Xd = sized(Xn + extended(imm))
sub           sf 10 01011 001 Xm option:3 imm:3 Xn|SP Xd|SP  Xd = sized(Xn - extended(imm))
subs cmp      1 11 01011 001 Xm x11 000 Xn|SP Xd         Xd = Xn - Xm; compare(Xn, Xm)
ccmp ccmn     xx1 11010010 x:21
rmif          101 11010000 x:6 00001 x:10
setf8 setf16  001 11010000 x:7 0010 x:10
irg           100 11010110 x:5 000100 x:5 Xd|SP          Xd = unknown
addpt subpt   1x0 11010000 x:5 001 x:8 Xd|SP             Xd = unknown
# A pointer means the same once it is signed, authenticated or stripped. So it is with paciasp too.
pacia autia xpaci  110 11010110 00001 x:16
csel madd ...  xxxx 101 x:20 Xd                          Xd = unknown

# From floating-point and vector registers
fcvtzs ...    x00 11110 xx 1 xx x0x 000000 x:5 Xd        Xd = unknown
fmov fjcvtzs  x00 11110 xx 1 xx 110 000000 x:5 Xd        Xd = unknown
fcvtzs fcvtzu  x00 11110 xx 0 11 00x x:11 Xd             Xd = unknown
smov umov     0x0 01110000 x:5 0 01x1 1 x:5 Xd           Xd = unknown

# SVE and SME. Only the processor knows the length of a vector, and so any offset but 0.
addvl addpl   00000100 0x1 x:5 0101 x:7 Xd|SP            Xd = unknown
rdvl          00000100 101 11111 0101 x:7 Xd             Xd = unknown
cntb incb ...  00000100 xx1 x:5 11100 x:6 Xd             Xd = unknown
sqincb ...    00000100 xx1 x:5 1111 x:7 Xd               Xd = unknown
lasta clasta  00000101 xx 1x000x 101 x:8 Xd              Xd = unknown
cntp          00100101 xx 100xxx 10 x:9 Xd               Xd = unknown
incp sqincp   00100101 xx 101xxx 10001 x:6 Xd            Xd = unknown
movt          11000000 01001100 0 xxx 0011111 Xt         Xt = unknown
str           1110010 110 0:6 0 vector 0 000 Xn|SP x:5   Mem[Xn, 16 if vector else 2] = unknown
str           1110010 110 x:6 0x0 x:13
st1b st2b ...  1110010 size:2 xxx 0000 111 xxx Xn|SP x:5  Mem[Xn, 1 << size] = unknown
st1b st2b ...  1110010 size:2 xx Xm 01x xxx Xn|SP x:5    Mem[Xn + (Xm << size), 1 << size] = unknown
ld1b ldff1b ...  1010010 x:4 0 0000 101 xxx Xn|SP x:5    Mem[Xn, 1]
ld1b ldff1b   1010010 0000 Xm 01x xxx Xn|SP x:5          Mem[Xn + Xm, 1]

others        x:32
"""

TABLE = PatternTable(_PATTERNS, _HELPERS, _REGISTERS, unit=4, key=24)


def decoder(arch: Arch) -> InstructionDecoder:
    return matcher_for(arch, TABLE)
