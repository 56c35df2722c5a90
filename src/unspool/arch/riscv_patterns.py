"""RISC-V, by the listings of its unprivileged manual. patterns.py has the notation.

An instruction that touches no general register, no memory and not the pc needs no pattern. Zcmp's
push and pop are not here: their encodings are those of c.fsdsp, which code for Linux is full of.
"""

from unspool.arch.effects import InstructionDecoder
from unspool.arch.model import Arch
from unspool.arch.patterns import PatternTable, Register
from unspool.arch.semantics import matcher_for

_REGISTERS = {
    **dict.fromkeys(("rd", "rs1", "rs2"), Register(5, zero=0)),
    **dict.fromkeys(("rd'", "rs1'", "rs2'"), Register(3, first=8)),
}

_HELPERS = """
def low_word(value):  # with its sign extended
    return (value & 0xFFFFFFFF ^ 0x80000000) - 0x80000000

def branch_if(offset):
    pc += offset
    conditional()
"""

_ONLY_32_BIT = """
c.jal       001 imm[11|4|9:8|10|6|7|3:1|5] 01            pc += signed(imm); ra = next
c.flw       011 imm[5:3] rs1' imm[2|6] xxx 00            Mem[rs1 + imm, 1]
c.fsw       111 imm[5:3] rs1' imm[2|6] xxx 00            Mem[rs1 + imm, 4] = unknown
c.fswsp     111 imm[5:2|7:6] x:5 10                      Mem[sp + imm, 4] = unknown
amocas.d    00101 x:7 rs1 011 rd[4:1] 0 0101111          Mem[rs1, 8] = unknown
    if number(rd): rd = rd[1] = unknown
"""

_ONLY_64_BIT = """
c.ld        011 imm[5:3] rs1' imm[7:6] rd' 00            rd = Mem[rs1 + imm, 8]
c.sd        111 imm[5:3] rs1' imm[7:6] rs2' 00           Mem[rs1 + imm, 8] = rs2
c.ldsp      011 imm[5] rd imm[4:3|8:6] 10                rd = Mem[sp + imm, 8]
c.sdsp      111 imm[5:3|8:6] rs2 10                      Mem[sp + imm, 8] = rs2
c.addiw     001 imm[5] rd imm[4:0] 01                    rd = low_word(rd + signed(imm))
addiw       imm:12 rs1 000 rd 0011011                    rd = low_word(rs1 + signed(imm))
slli.uw     000010 shamt:6 rs1 001 rd 0011011            rd = (rs1 & 0xFFFFFFFF) << shamt
add.uw      0000100 rs2 rs1 000 rd 0111011               rd = (rs1 & 0xFFFFFFFF) + rs2
addw slliw ...  x:20 rd 0x11011                          rd = unknown
amocas.q    00101 x:7 rs1 100 rd[4:1] 0 0101111          Mem[rs1, 16] = unknown
    if number(rd): rd = rd[1] = unknown
"""

_PATTERNS = """
# Compressed instructions: C, Zcb and Zcmop
c.unimp     0:16                                         trap(); idle()
reserved    000 0:8 xxx 00
c.addi4spn  000 imm[5:4|9:6|2|3] rd' 00                  rd = sp + imm
c.lw        010 imm[5:3] rs1' imm[2|6] rd' 00            rd = Mem[rs1 + imm, 4]
c.sw        110 imm[5:3] rs1' imm[2|6] rs2' 00           Mem[rs1 + imm, 4] = rs2
c.fld       001 imm[5:3] rs1' imm[7:6] xxx 00            Mem[rs1 + imm, 1]
c.fsd       101 imm[5:3] rs1' imm[7:6] xxx 00            Mem[rs1 + imm, 8] = unknown
c.lbu       100 000 rs1' imm[0|1] rd' 00                 rd = Mem[rs1 + imm, 1]
c.lhu c.lh  100 001 rs1' x imm[1] rd' 00                 rd = Mem[rs1 + imm, 2]
c.sb        100 010 rs1' imm[0|1] xxx 00                 Mem[rs1 + imm, 1] = unknown
c.sh        100 011 rs1' 0 imm[1] xxx 00                 Mem[rs1 + imm, 2] = unknown
c.nop       0:14 01                                      idle()
c.addi      000 imm[5] rd imm[4:0] 01                    rd += signed(imm)
c.li        010 imm[5] rd imm[4:0] 01                    rd = signed(imm)
c.mop       011 0 x:5 00000 01
c.addi16sp  011 imm[9] 00010 imm[4|6|8:7|5] 01           sp += signed(imm)
c.lui       011 imm[17] rd imm[16:12] 01                 rd = signed(imm)
c.srli      100 shamt[5] 00 rd' shamt[4:0] 01            rd >>= shamt
c.andi      100 imm[5] 10 rd' imm[4:0] 01                rd &= signed(imm)
c.sub       100 0 11 rd' 00 rs2' 01                      rd -= rs2
c.srai c.or c.mul ...  100 xxx rd' x:5 01                rd = unknown
c.j         101 imm[11|4|9:8|10|6|7|3:1|5] 01            pc += signed(imm)
c.beqz c.bnez  11x imm[8|4:3] xxx imm[7:6|2:1|5] 01      branch_if(signed(imm))
c.slli      000 shamt[5] rd shamt[4:0] 10                rd <<= shamt
c.lwsp      010 imm[5] rd imm[4:2|7:6] 10                rd = Mem[sp + imm, 4]
c.swsp      110 imm[5:2|7:6] rs2 10                      Mem[sp + imm, 4] = rs2
c.fsdsp     101 imm[5:3|8:6] x:5 10                      Mem[sp + imm, 8] = unknown
c.ebreak    100 1 00000 00000 10                         trap()
c.jr        100 0 rs1 00000 10                           pc = rs1
c.jalr      100 1 rs1 00000 10                           pc = rs1; ra = next
c.mv        100 0 rd rs2 10                              rd = rs2
c.add       100 1 rd rs2 10                              rd += rs2
others      x:14 0,1,2:2

# The base, M, and the bit-manipulation extensions, with which compilers build constants too
lui         imm[31:12] rd 0110111                        rd = signed(imm)
auipc       imm[31:12] rd 0010111                        rd = pc + signed(imm)
jal         imm[20|10:1|11|19:12] rd 1101111             pc += signed(imm); rd = next
jalr        imm:12 rs1 000 rd 1100111                    pc = rs1 + signed(imm); rd = next
beq bne     imm[12|10:5] rs2 rs1 00x imm[4:1|11] 1100011  branch_if(signed(imm)); compare(rs1, rs2)
blt bge ...  imm[12|10:5] x:10 1xx imm[4:1|11] 1100011   branch_if(signed(imm))
lb lh lw ld  imm:12 rs1 0 size:2 rd 0000011              rd = Mem[rs1 + signed(imm), 1 << size]
lbu lhu lwu  imm:12 rs1 1xx rd 0000011                   rd = Mem[rs1 + signed(imm), 1]
sb sh sw sd  imm[11:5] rs2 rs1 0 size:2 imm[4:0] 0100011  Mem[rs1 + signed(imm), 1 << size] = rs2
nop         0:25 0010011                                 idle()
addi        imm:12 rs1 000 rd 0010011                    rd = rs1 + signed(imm)
xori        imm:12 rs1 100 rd 0010011                    rd = rs1 ^ signed(imm)
ori         imm:12 rs1 110 rd 0010011                    rd = rs1 | signed(imm)
andi        imm:12 rs1 111 rd 0010011                    rd = rs1 & signed(imm)
slli        000000 shamt:6 rs1 001 rd 0010011            rd = rs1 << shamt
srli        000000 shamt:6 rs1 101 rd 0010011            rd = rs1 >> shamt
bseti       001010 shamt:6 rs1 001 rd 0010011            rd = rs1 | 1 << shamt
bclri       010010 shamt:6 rs1 001 rd 0010011            rd = rs1 & ~(1 << shamt)
add         0000000 rs2 rs1 000 rd 0110011               rd = rs1 + rs2
sub         0100000 rs2 rs1 000 rd 0110011               rd = rs1 - rs2
xor         0000000 rs2 rs1 100 rd 0110011               rd = rs1 ^ rs2
or          0000000 rs2 rs1 110 rd 0110011               rd = rs1 | rs2
and         0000000 rs2 rs1 111 rd 0110011               rd = rs1 & rs2
sh1add ...  0010000 rs2 rs1 n=1,2,3:2 0 rd 0110011       rd = (rs1 << n) + rs2
slt mul clz ...  x:20 rd 0x10011                         rd = unknown

# The system, and atomics
ecall       0:25 1110011                                 a0 = unknown; system_call()
ebreak      1:12 0:13 1110011                            trap()
unimp       110000000000 00000 001 00000 1110011         trap()
sret mret   00x1000 00010 0:13 1110011                   pc = unknown
wfi sfence.vma ...  x:17 000 x:5 1110011
csrrw mop.r ...  x:20 rd 1110011                         rd = unknown
cbo.zero    4:12 rs1 010 00000 0001111                   Mem[rs1, 1] = unknown
lr          00010 x:7 rs1 0 size:2 rd 0101111            rd = Mem[rs1, 1 << size]
sc amoadd ...  x:12 rs1 0 size:2 rd 0101111              rd = Mem[rs1, 1 << size] = unknown

# Floating point, and vectors
flh flw fld flq  imm:12 rs1 1,2,3,4:3 x:5 0000111        Mem[rs1 + signed(imm), 1]
vle8 vlse8 ...  xxx 0 x0 x:6 rs1 0,5,6,7:3 x:5 0000111   Mem[rs1, 1]
fsh fsw fsd fsq  imm[11:5] x:5 rs1 size=1,2,3,4:3 imm[4:0] 0100111
    Mem[rs1 + signed(imm), 1 << size] = unknown
feq fcvt.w fmv.x ...  20,24,28:5 x:15 rd 1010011         rd = unknown
vsetvli     x:17 111 rd 1010111                          rd = unknown
vmv.x.s vcpop vfirst  010000 x:11 010 rd 1010111         rd = unknown
vs1r ...    n:3 0 00 1 01000 rs1 000 x:5 0100111         Mem[rs1, 16 * (n + 1)] = unknown
vse8 vsse8 ...  xxx 0 x0 x:6 rs1 x size:2 x:5 0100111    Mem[rs1, 1 << size] = unknown

others      x:32
"""


def table(arch: Arch) -> PatternTable:
    patterns = (_ONLY_64_BIT if arch.word == 8 else _ONLY_32_BIT) + _PATTERNS
    return PatternTable(patterns, _HELPERS, _REGISTERS, unit=2, key=0, first_unit_low=True)


def decoder(arch: Arch) -> InstructionDecoder:
    return matcher_for(arch, table(arch))
