"""MIPS instructions as objdump writes them.

Capstone 5 lacks some that every program has, such as `c.eq.d $fcc1,$f0,$f2`, and release 6 spells
many of the rest in other ways. So the usual ones come from a table, and only those of the DSP and
vector extensions from Capstone's text.
"""

import re
from functools import partial

from unspool.arch import mips16_notation
from unspool.arch.model import Arch, names
from unspool.arch.notation import Notation, Printed, in_decimal
from unspool.arch.table_notation import Fields, TextTable, Writer

_TABLE = """
nop ssnop ehb pause       0:21 0,1,3,5:5 0:6
sll srl sra               0:11 rt:5 rd:5 hex:5 0,2,3:6              rd,rt,hex
dsll dsrl dsra            0:11 rt:5 rd:5 hex:5 56,58,59:6           rd,rt,hex
dsll32 dsrl32 dsra32      0:11 rt:5 rd:5 hex:5 60,62,63:6           rd,rt,hex
ror dror dror32           1:11 rt:5 rd:5 hex:5 2,58,62:6            rd,rt,hex
sllv srlv srav            0:6 rs:5 rt:5 rd:5 4,6,7:11               rd,rt,rs
dsllv dsrlv dsrav         0:6 rs:5 rt:5 rd:5 20,22,23:11            rd,rt,rs
rorv drorv                0:6 rs:5 rt:5 rd:5 1:5 6,22:6             rd,rt,rs
movf movt                 0:6 rs:5 cc:3 0,1:2 rd:5 1:11             rd,rs,flag
jr jr.hb                  0:6 rs:5 0:10 0,16:5 8:6                  rs
jalr jalr.hb              0:6 rs:5 31:10 0,16:5 9:6                 rs
jalr jalr.hb              0:6 rs:5 0:5 rd:5 0,16:5 9:6              rd,rs
syscall break sync        0:26 12,13,15:6
syscall                   0:6 hex:20 12:6                           hex
break                     0:6 hex:10 0:10 13:6                      hex
break                     0:6 hex:10 code:10 13:6                   hex,code
sync_wmb sync_mb          0:21 4,16:5 15:6
sync_acquire sync_release   0:21 17,18:5 15:6
sync_rmb                  0:21 19:5 15:6
sync                      0:21 hex:5 15:6                           hex
sdbbp                     28:6 0:20 63:6
sdbbp                     28:6 hex:20 63:6                          hex
mfhi mflo                 0:16 rd:5 16,18:11                        rd
mthi mtlo                 0:6 rs:5 17,19:21                         rs
mult multu dmult dmultu   0:6 rs:5 rt:5 24,25,28,29:16              rs,rt
div divu ddiv ddivu       0:6 rs:5 rt:5 26,27,30,31:16              zero,rs,rt
move                      0:6 rs:5 0:5 rd:5 33,37,45:11             rd,rs
neg negu dneg dnegu       0:11 rt:5 rd:5 34,35,46,47:11             rd,rt
add addu sub subu         0:6 rs:5 rt:5 rd:5 32,33,34,35:11         rd,rs,rt
dadd daddu dsub dsubu     0:6 rs:5 rt:5 rd:5 44,45,46,47:11         rd,rs,rt
and or xor nor            0:6 rs:5 rt:5 rd:5 36,37,38,39:11         rd,rs,rt
movz movn slt sltu        0:6 rs:5 rt:5 rd:5 10,11,42,43:11         rd,rs,rt
tge tgeu tlt tltu teq tne   0:6 rs:5 rt:5 48,49,50,51,52,54:16      rs,rt
tge tgeu tlt tltu teq tne   0:6 rs:5 rt:5 hex:10 48,49,50,51,52,54:6   rs,rt,hex

b bal                     1:6 1,17:10 offset[17:2]                  target
bltz bgez bltzl bgezl     1:6 rs:5 0,1,2,3:5 offset[17:2]           rs,target
bltzal bgezal bltzall bgezall   1:6 rs:5 16,17,18,19:5 offset[17:2]   rs,target
tgei tgeiu tlti tltiu teqi tnei   1:6 rs:5 8,9,10,11,12,14:5 imm:16   rs,imm
synci                     1:6 rs:5 31:5 imm:16                      imm(rs)
j jal jalx                2,3,29:6 index[27:2]                      in_region
b                         4:6 0:10 offset[17:2]                     target
beqz bnez blez bgtz       4,5,6,7:6 rs:5 0:5 offset[17:2]           rs,target
beqzl bnezl blezl bgtzl   20,21,22,23:6 rs:5 0:5 offset[17:2]       rs,target
beq bne beql bnel         4,5,20,21:6 rs:5 rt:5 offset[17:2]        rs,rt,target

li                        9:6 0:5 rt:5 imm:16                       rt,imm
li lui                    13,15:6 0:5 rt:5 hex:16                   rt,hex
addi addiu daddi daddiu   8,9,24,25:6 rs:5 rt:5 imm:16              rt,rs,imm
slti sltiu                10,11:6 rs:5 rt:5 imm:16                  rt,rs,imm
andi ori xori             12,13,14:6 rs:5 rt:5 hex:16               rt,rs,hex
lb lh lwl lw lbu lhu lwr lwu   32,33,34,35,36,37,38,39:6 rs:5 rt:5 imm:16   rt,imm(rs)
sb sh swl sw sdl sdr swr  40,41,42,43,44,45,46:6 rs:5 rt:5 imm:16   rt,imm(rs)
ldl ldr ll lld ld         26,27,48,52,55:6 rs:5 rt:5 imm:16         rt,imm(rs)
sc scd sd                 56,60,63:6 rs:5 rt:5 imm:16               rt,imm(rs)
lwc1 ldc1 swc1 sdc1       49,53,57,61:6 rs:5 ft:5 imm:16            ft,imm(rs)
cache pref                47,51:6 rs:5 hex:5 imm:16                 hex,imm(rs)

madd maddu msub msubu     28:6 rs:5 rt:5 0,1,4,5:16                 rs,rt
mul                       28:6 rs:5 rt:5 rd:5 2:11                  rd,rs,rt
clz clo dclz dclo         28:6 rs:5 rt:5 rd:5 32,33,36,37:11        either,rs
ext dext                  31:6 rs:5 rt:5 last:5 hex:5 0,3:6         rt,rs,hex,extracted
ins dins                  31:6 rs:5 rt:5 last:5 hex:5 4,7:6         rt,rs,hex,inserted
dext                      31:6 rs:5 rt:5 last:5 hex:5 00000 last[5]     rt,rs,hex,extracted
dext                      31:6 rs:5 rt:5 last:5 hex:5 0000 hex[5] 0     rt,rs,hex,extracted
dins                      31:6 rs:5 rt:5 last:5 hex:5 00010 last[5]     rt,rs,hex,inserted
dins                      31:6 rs:5 rt:5 last:5 hex:5 000 last[5] hex[5] 0   rt,rs,hex,inserted
wsbh seb seh              31:6 0:5 rt:5 rd:5 2,16,24:5 32:6         rd,rt
dsbh dshd                 31:6 0:5 rt:5 rd:5 2,5:5 36:6             rd,rt
rdhwr                     31:6 0:5 rt:5 number:5 59:11              rt,hardware

mfc0 dmfc0 mtc0 dmtc0     16:6 0,1,4,5:5 rt:5 number:5 0:8 select:3   rt,system
mfc1 dmfc1 mfhc1          17:6 0,1,3:5 rt:5 fs:5 0:11               rt,fs
mtc1 dmtc1 mthc1          17:6 4,5,7:5 rt:5 fs:5 0:11               rt,fs
cfc1 ctc1                 17:6 2,6:5 rt:5 number:5 0:11             rt,control
bc1f bc1t bc1fl bc1tl     17:6 8:5 0,1,2,3:5 offset[17:2]           target
bc1f bc1t bc1fl bc1tl     17:6 8:5 cc:3 0,1,2,3:2 offset[17:2]      flag,target
add.fmt sub.fmt mul.fmt div.fmt   17:6 1000 fmt ft:5 fs:5 fd:5 0,1,2,3:6   fd,fs,ft
sqrt.fmt abs.fmt mov.fmt neg.fmt   17:6 1000 fmt 0:5 fs:5 fd:5 4,5,6,7:6   fd,fs
recip.fmt rsqrt.fmt       17:6 1000 fmt 0:5 fs:5 fd:5 21,22:6       fd,fs
round.l.fmt trunc.l.fmt   17:6 1000 fmt 0:5 fs:5 fd:5 8,9:6         fd,fs
ceil.l.fmt floor.l.fmt    17:6 1000 fmt 0:5 fs:5 fd:5 10,11:6       fd,fs
round.w.fmt trunc.w.fmt   17:6 1000 fmt 0:5 fs:5 fd:5 12,13:6       fd,fs
ceil.w.fmt floor.w.fmt    17:6 1000 fmt 0:5 fs:5 fd:5 14,15:6       fd,fs
cvt.w.fmt cvt.l.fmt       17:6 1000 fmt 0:5 fs:5 fd:5 36,37:6       fd,fs
cvt.s.d cvt.s.w cvt.s.l   17:6 17,20,21:5 0:5 fs:5 fd:5 32:6        fd,fs
cvt.d.s cvt.d.w cvt.d.l   17:6 16,20,21:5 0:5 fs:5 fd:5 33:6        fd,fs
movf.fmt movt.fmt         17:6 1000 fmt cc:3 0,1:2 fs:5 fd:5 17:6   fd,fs,flag
movz.fmt movn.fmt         17:6 1000 fmt rt:5 fs:5 fd:5 18,19:6      fd,fs,rt
c.cond.fmt                17:6 1000 fmt ft:5 fs:5 0:3 0011 cond:4   fs,ft
c.cond.fmt                17:6 1000 fmt ft:5 fs:5 cc:3 0011 cond:4  flag,fs,ft
lwxc1 ldxc1 luxc1         19:6 rs:5 rt:5 0:5 fd:5 0,1,5:6           fd,rt(rs)
swxc1 sdxc1 suxc1         19:6 rs:5 rt:5 fs:5 8,9,13:11             fs,rt(rs)
prefx                     19:6 rs:5 rt:5 hex:5 15:11                hex,rt(rs)
madd.fmt msub.fmt         19:6 fr:5 ft:5 fs:5 fd:5 4,5:3 00 fmt     fd,fr,fs,ft
nmadd.fmt nmsub.fmt       19:6 fr:5 ft:5 fs:5 fd:5 6,7:3 00 fmt     fd,fr,fs,ft

# Those of the extensions that Capstone lacks or misreads, or gives only the distance of.
bposge32                  1:6 28:10 offset[17:2]                    target
bz.v bnz.v                17:6 11,15:5 wt:5 offset[17:2]            wt,target
bz.b bz.h bz.w bz.d       17:6 24,25,26,27:5 wt:5 offset[17:2]      wt,target
bnz.b bnz.h bnz.w bnz.d   17:6 28,29,30,31:5 wt:5 offset[17:2]      wt,target
bc2f bc2t bc2fl bc2tl     18:6 8:5 0,1,2,3:5 offset[17:2]           target
bc2f bc2t bc2fl bc2tl     18:6 8:5 cc:3 0,1,2,3:2 offset[17:2]      second_flag,target
lwx lhx lbux ldx          31:6 rs:5 rt:5 rd:5 0,4,6,8:5 10:6        rd,rt(rs)
lwux lhux lbx             31:6 rs:5 rt:5 rd:5 16,20,22:5 10:6       rd,rt(rs)
repl.ph                   31:6 imm:10 rd:5 10:5 18:6                rd,imm
ldi.df                    30:6 6:3 df:2 imm:10 wd:5 7:6             wd,imm
maxi_s.df mini_s.df       30:6 2,4:3 df:2 imm:5 ws:5 wd:5 6:6       wd,ws,imm
ceqi.df clti_s.df clei_s.df   30:6 0,2,4:3 df:2 imm:5 ws:5 wd:5 7:6   wd,ws,imm
ctcmsa                    30:6 62:10 rs:5 number:5 25:6             vector_control,rs
cfcmsa                    30:6 126:10 number:5 rd:5 25:6            rd,vector_control

# Octeon's. Its branches have the encodings of a second coprocessor's loads and stores.
bbit0 bbit032 bbit1 bbit132   50,54,58,62:6 rs:5 hex:5 offset[17:2]   rs,hex,target
dmul baddu seq sne        28:6 rs:5 rt:5 rd:5 3,40,42,43:11         rd,rs,rt
saa saad                  28:6 rs:5 rt:5 24,25:16                   rt,(rs)
laa laad law lawd         28:6 rs:5 rt:5 rd:5 18,19,22,23:5 31:6    rd,(rs),rt
pop dpop                  28:6 rs:5 0:5 rd:5 44,45:11               rd,rs
seqi snei                 28:6 rs:5 rt:5 imm:10 46,47:6             rt,rs,imm
cins cins32 exts exts32   28:6 rs:5 rt:5 code:5 hex:5 50,51,58,59:6   rt,rs,hex,code
"""

_MAY_BRANCH = re.compile(r"[bj]|t(eq|ne|ge|lt)|sdbbp")
_CONDITIONS = names("f un eq ueq olt ult ole ule sf ngle seq ngl lt nge le ngt")
_HARDWARE = dict(enumerate(["hwr_cpunum", "hwr_synci_step", "hwr_cc", "hwr_ccres"]))
_CONTROL = {0: "c1_fir", 1: "c1_ufr", 4: "c1_unfr"}
_CONTROL |= {25: "c1_fccr", 26: "c1_fexr", 28: "c1_fenr", 31: "c1_fcsr"}
_VECTOR_CONTROL = {0: "msa_ir", 1: "msa_csr"}
# The registers of coprocessor 0 that have a name when the instruction's `select` is 0.
_SYSTEM = names(
    "index random entrylo0 entrylo1 context pagemask wired hwrena badvaddr count entryhi compare "
    "status cause epc prid config lladdr watchlo watchhi xcontext - - debug depc perfcnt errctl "
    "cacheerr taglo taghi errorepc desave"
)
# With these, objdump writes an immediate in hexadecimal, as it does in the DSP extension's.
_TAKES_BITS = re.compile(
    r"d?lsa|(andi|[nx]?ori|bmn?zi|bseli|shf|s[lr][la]r?i|b(clr|set|neg|ins.)i|sat_.)\."
)
_DSP_OPCODE = 31
_LAST_NUMBER = re.compile(r"(?<=,)\d+$")
_REGION = 1 << 28  # bytes, within which `j` and `jal` stay
_REGISTER = re.compile(r"\$(\w+)")
# Capstone 5 has the names of o32 whatever the ABI, and release 6 has numbers for most.
_NUMBERS = {f"t{n}": 8 + n for n in range(8)} | {"fp": 30} | {str(n): n for n in range(32)}


def _writers(arch: Arch) -> dict[str, Writer]:
    def general(name: str, fields: Fields) -> str:
        return arch.isa.registers[fields[name]]

    def numbered(name: str, fields: Fields) -> str:
        return f"${name[0]}{fields[name]}"

    def either(fields: Fields) -> str:
        """Two fields name the result, and are meant to agree."""
        named = [name for name in ("rd", "rt") if fields[name]] or ["rd"]
        return " or ".join(dict.fromkeys(general(name, fields) for name in named))

    def system(fields: Fields) -> str:
        number, select = fields["number"], fields["select"]
        if select:
            return f"${number},{select}"
        return f"${number}" if _SYSTEM[number] == "-" else f"c0_{_SYSTEM[number]}"

    return {
        **{name: partial(general, name) for name in ("rs", "rt", "rd")},
        **{name: partial(numbered, name) for name in ("fr", "fs", "ft", "fd", "ws", "wt", "wd")},
        "hex": lambda f: hex(f["hex"]),
        "code": lambda f: hex(f["code"]),
        "extracted": lambda f: hex(f["last"] + 1),
        "inserted": lambda f: hex(f["last"] + 1 - f["hex"] & 0xFFFF_FFFF),
        "target": lambda f: hex(f["next"] + f["offset"] & arch.address_mask),
        "in_region": lambda f: hex(f["next"] & -_REGION | f["index"]),
        "fmt": lambda f: "sd"[f["fmt"]],
        "cond": lambda f: _CONDITIONS[f["cond"]],
        "flag": lambda f: f"$fcc{f['cc']}",
        "second_flag": lambda f: f"$cc{f['cc']}",
        "df": lambda f: "bhwd"[f["df"]],
        "vector_control": lambda f: _VECTOR_CONTROL.get(f["number"], f"${f['number']}"),
        "either": either,
        "system": system,
        "hardware": lambda f: _HARDWARE.get(f["number"], f"${f['number']}"),
        "control": lambda f: _CONTROL.get(f["number"], f"${f['number']}"),
    }


def _spell(arch: Arch, table: TextTable, printed: Printed) -> str | None:
    mnemonic, operands, code, address = printed
    if len(code) != 4:
        return None
    word = int.from_bytes(code, arch.isa.code_order)
    if text := table.text(word, 4, address):
        return text
    if mnemonic.startswith(("bc0", "bc3")):  # the first MIPS had these where others now are
        return None

    def register(found: re.Match[str]) -> str:
        number = _NUMBERS.get(found[1], arch.slots.get(found[1]))
        return found[0] if number is None else arch.isa.registers[number]

    operands = _REGISTER.sub(register, operands).replace(", (", ",0(").replace(", ", ",")
    operands = in_decimal(operands)
    if _TAKES_BITS.match(mnemonic) or (word >> 26 == _DSP_OPCODE and mnemonic != "shilo"):
        operands = _LAST_NUMBER.sub(lambda number: hex(int(number[0])), operands)
    return f"{mnemonic} {operands}".rstrip() or None


def notation(arch: Arch, mode: int) -> Notation:
    if mode:
        return mips16_notation.notation(arch)
    table = TextTable(_TABLE, 4, _writers(arch), signed_fields=("imm", "offset"))
    bits = 8 * arch.word
    return Notation(
        architecture=("MIPS",),
        modes=(f"MIPS{bits}", f"MIPS{bits}R5", f"{arch.isa.code_order.upper()}_ENDIAN"),
        spell=partial(_spell, arch, table),
        may_branch=_MAY_BRANCH,
        directives={4: ".word", 2: ".short"},
        unknown={4: ".word"},
    )
