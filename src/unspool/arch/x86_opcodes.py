"""x86's opcode maps, with what each instruction does to general registers and to memory.

A row is `opcodes | conditions | action | what it writes | what it reads`. The first row that
fits an instruction counts, and bytes that fit none are no instruction.

Conditions. A row that has none of some kind fits any of that kind.
    L V E       without a vector prefix (legacy); with VEX or XOP; with EVEX. The default is L.
    np 66 F3 F2 the mandatory prefix, or none
    W0 W1       the W bit of REX, VEX or EVEX
    32 64       the processor's mode
    /2-3        the reg field of the ModRM byte
    m r         that byte names memory, or a register
    =D0-D1      that byte as a whole

An action is a case in x86_decoder.pyx. Without one, all that is written gets an unknown value.

An operand is a place and a size, much as in Intel's manual, or else a register by name.
    E   ModRM's r/m: a general register or memory   G   ModRM's reg: a general register
    W   ModRM's r/m: another register or memory     B   the general register in VEX's vvvv
    R   ModRM's r/m: always a general register      Z   the one in the opcode's low bits
    O   memory at an absolute address               A   the accumulator
    I   an immediate                                Y   memory at rdi

    v   2, 4 or 8 bytes, by the prefixes            y   4, or 8 with W
    z   as v, but at most 4                         s   as v, but a whole word by default
    x   the vector's length; x/2 is half of it      f   4 with F3, 8 with F2, or else x
    p   a far pointer: z and a selector             or a number of bytes. The default is 1.

A size may be less than the truth, but never more. So a store of which the extent is known only
when it runs (`vmaskmovps`, `xsave`, a scatter) is listed as a read.
"""

ONE_BYTE = """
00,08,10,18,20,28,30,38 |            | arithmetic | E1          | G1
01,09,11,19,21,29,31,39 |            | arithmetic | Ev          | Gv
02,0A,12,1A,22,2A,32,3A |            | arithmetic | G1          | E1
03,0B,13,1B,23,2B,33,3B |            | arithmetic | Gv          | Ev
04,0C,14,1C,24,2C,34,3C |            | arithmetic | A1          | I1
05,0D,15,1D,25,2D,35,3D |            | arithmetic | Av          | Iz
06,0E,16,1E             | 32         | push       |             |         # a segment register
07,17,1F                | 32         | pop        |             |
27,2F,37,3F             | 32         |            | rax         |         # daa, das, aaa, aas
40-47                   | 32         | increment  | Zv          |
48-4F                   | 32         | decrement  | Zv          |
50-57                   |            | push       |             | Zs
58-5F                   |            | pop        | Zs          |
60                      | 32         | push_all   |             |
61                      | 32         | pop_all    |             |
62                      | 32 m       |            |             | Ev      # bound
63                      | 32         |            | E2          |         # arpl
63                      | 64         | extend     | Gv          | Ez      # movsxd
68                      |            | push       |             | Iz
69                      |            | multiply   | Gv          | Ev Iz
6A                      |            | push       |             | I1
6B                      |            | multiply   | Gv          | Ev I1
6C,AA                   |            | string     | Y1 rdi      |         # ins, stos
6D                      |            | string     | Yz rdi      |
6E-6F                   |            | string     | rsi         |         # outs
70-7F,E3                |            | branch     |             | I1
80                      |            | arithmetic | E1          | I1
81                      |            | arithmetic | Ev          | Iz
82                      | 32         | arithmetic | E1          | I1
83                      |            | arithmetic | Ev          | I1
84                      |            |            |             | E1      # test
85                      |            |            |             | Ev
86                      |            | exchange   | E1 G1       |
87                      |            | exchange   | Ev Gv       |
88                      |            | move       | E1          | G1
89                      |            | move       | Ev          | Gv
8A                      |            | move       | G1          | E1
8B                      |            | move       | Gv          | Ev
8C                      | /0-5       |            | E2          |         # from a segment register
8D                      | m          | address    | Gv          | E
8E                      | /0,2-5     |            |             | E2
8F                      | /0         | pop        | Es          |
90-97                   |            | exchange   | Zv Av       |         # and nop, pause
98,9F,D7,EC-ED          |            |            | rax         |         # cbw, lahf, xlat, in
99                      |            |            | rdx         |         # cwd
9A                      | 32         | far_call   |             | Ip
9B                      |            | nop        |             |         # fwait
9C                      |            | push       |             |         # the flags
9D                      |            | pop        |             |
9E,EE-EF,F5,F8-FD       |            |            |             |         # sahf, out, clc and such
A0                      |            | move       | A1          | O1
A1                      |            | move       | Av          | Ov
A2                      |            | move       | O1          | A1
A3                      |            | move       | Ov          | Av
A4                      |            | string     | Y1 rsi rdi  |         # movs
A5                      |            | string     | Yv rsi rdi  |
A6-A7                   |            | string     | rsi rdi     |         # cmps
A8,E6-E7                |            |            |             | I1      # test, out
A9                      |            |            |             | Iz
AB                      |            | string     | Yv rdi      |         # stos
AC-AD                   |            | string     | rax rsi     |         # lods
AE-AF                   |            | string     | rdi         |         # scas
B0-B7                   |            | move       | Z1          | I1
B8-BF                   |            | move       | Zv          | Iv
C0                      |            | shift      | E1          | I1
C1                      |            | shift      | Ev          | I1
C2                      |            | return     |             | I2
C3                      |            | return     |             |
C4-C5                   | 32 m       |            | Gv          | Ep      # les, lds
C6                      | /0         | move       | E1          | I1
C6                      | =F8        |            |             | W I1    # xabort
C7                      | /0         | move       | Ev          | Iz
C7                      | =F8        | branch     | rax         | W Iz    # xbegin
C8                      |            | enter      |             | I3
C9                      |            | leave      |             |
CA                      |            | far_return |             | I2
CB,CF                   |            | far_return |             |         # and iret
CC                      |            | filler     |             |         # int3
CD                      |            | interrupt  |             | I1
CE                      | 32         |            |             |         # into
D0,D2                   |            |            | E1          |         # shifts by 1 and by cl
D1                      |            | shift      | Ev          |
D3                      |            |            | Ev          |
D4-D5                   | 32         |            | rax         | I1      # aam, aad
E0-E2                   |            | loop       |             | I1
E4-E5                   |            |            | rax         | I1      # in
E8                      |            | call       |             | Iz
E9                      |            | jump       |             | Iz
EA                      | 32         | far_jump   |             | Ip
EB                      |            | jump       |             | I1
F1,F4                   |            | trap       |             |         # int1, hlt
F6                      | /0-1       |            |             | E1 I1   # test
F6                      | /2-3       |            | E1          |         # not, neg
F6                      | /4-7       |            | rax         | E1      # mul, div
F7                      | /0-1       |            |             | Ev Iz
F7                      | /2         | complement | Ev          |
F7                      | /3         | negate     | Ev          |
F7                      | /4-7       |            | rax rdx     | Ev
FE                      | /0-1       |            | E1          |         # inc, dec
FF                      | /0         | increment  | Ev          |
FF                      | /1         | decrement  | Ev          |
FF                      | /2         | call       |             | Es
FF                      | /3 m       | far_call   |             | Ep
FF                      | /4         | jump       |             | Es
FF                      | /5 m       | far_jump   |             | Ep
FF                      | /6         | push       |             | Es
"""

X87 = """
D8,DA    |                             m | |      | W4
D9,DB    | /0                          m | |      | W4   # fld, fild
D9       | /2-3                        m | | W4   |      # fst, fstp
D9       | /4-5                        m | |      | W2   # fldenv, fldcw
D9       | /6 np                       m | | W28  |      # fnstenv
D9       | /6                          m | | W14  |
D9,DD    | /7                          m | | W2   |      # fnstcw, fnstsw
DB       | /1-3                        m | | W4   |      # fisttp, fist, fistp
DB       | /5                          m | |      | W10
DB       | /7                          m | | W10  |
DC       |                             m | |      | W8
DD       | /0,4                        m | |      | W8   # fld, frstor
DD       | /1-3                        m | | W8   |
DD       | /6 np                       m | | W108 |      # fnsave
DD       | /6                          m | | W94  |
DE       |                             m | |      | W2
DF       | /0                          m | |      | W2
DF       | /1-3                        m | | W2   |
DF       | /4-5                        m | |      | W8   # fbld, fild
DF       | /6                          m | | W10  |      # fbstp
DF       | /7                          m | | W8   |
D8       | =C0-FF                        | |      | W
D9       | =C0-D0,E0-E1,E4-E5,E8-EE,F0-FF| |      | W
DA       | =C0-DF,E9                     | |      | W
DB       | =C0-E5,E8-F7                  | |      | W
DC       | =C0-CF,E0-FF                  | |      | W
DD       | =C0-C7,D0-EF                  | |      | W
DE       | =C0-CF,D9,E0-FF               | |      | W
DF       | =C0-C7,E8-F7                  | |      | W
DF       | =E0                           | | rax  | W    # fnstsw
"""

GENERAL_0F = """
00             | /0-1         |             | E2              |        # sldt, str
00             | /2-5         |             |                 | E2
01             | /0-1 m       |             | W6              |        # sgdt, sidt
01             | /4           |             | E2              |        # smsw
01             | /2-3,6-7 m   |             |                 | W
01             | /5 m F3      |             |                 | W      # rstorssp
01             | =C0,CF,D7    |             | rax rbx rcx rdx | W      # enclv, encls, enclu
01             | =C1,C5,D9    |             | rax             | W      # vmcall, pconfig, vmmcall
01             | =D0,EE,FD    |             | rax rdx         | W      # xgetbv, rdpkru, rdpru
01             | =F9          |             | rax rcx rdx     | W      # rdtscp
01             | =C2-CE,D1,D4-FF |          |                 | W      # monitor, xend and more
02-03          |              |             | Gv              | E2     # lar, lsl
05             |              | system_call | rax rcx r11     |
06,08-09,30,AA |              |             |                 |        # clts, invd, wrmsr, rsm
07,0B,35       |              | trap        |                 |        # sysret, ud2, sysexit
0D             | m            | nop         |                 | W      # prefetchw
1E             | /1 r F3      |             | Ey              |        # rdssp
18-1F          |              | nop         |                 | W      # and prefetch, endbr
20-21          |              |             | Ry              |        # from a control register
22-23          |              |             |                 | Ry
31-33          |              |             | rax rdx         |        # rdtsc, rdmsr, rdpmc
34             |              | system_call | rax rcx rdx     |        # sysenter
37             |              |             | rax rbx rcx     |        # getsec
40-4F          |              | move_if     | Gv              | Ev
78             | np           |             | Ey              |        # vmread
79             | np           |             |                 | Ey
80-8F          |              | branch      |                 | Iz
90-9F          |              |             | E1              |        # setcc
A0,A8          |              | push        |                 |        # fs, gs
A1,A9          |              | pop         |                 |
A2             |              |             | rax rbx rcx rdx |        # cpuid
A3             |              |             |                 | E      # bt
A4,AC          |              |             | Ev              | I1     # shld, shrd
A5,AD          |              |             | Ev              |
A6-A7          | =C0,C8,D0,D8,E0,E8 |       | rax rcx rsi rdi | W      # VIA's PadLock
AB,B3,BB       | r            |             | Ev              |        # bts, btr, btc
AB,B3,BB       | m            |             |                 | E      # the bit may lie anywhere
AE             | /0 m         |             | W288            |        # fxsave
AE             | /3 m L V     |             | W4              |        # stmxcsr
AE             | /2 m L V     |             |                 | W4
AE             | /0-1 r F3    |             | Ey              |        # rdfsbase, rdgsbase
AE             | /5-7 r np    | nop         |                 | W      # the fences
AE             | /2-6 r F3    |             |                 | W      # wrfsbase, incssp
AE             | /6 r         |             |                 | W      # tpause, umwait
AE             | m            |             |                 | W      # xsave, xrstor, clflush
AF             |              | multiply    | Gv              | Ev
B0             |              |             | E1 rax          |        # cmpxchg
B1             |              |             | Ev rax          |
B2,B4-B5       | m            |             | Gv              | Ep     # lss, lfs, lgs
B6             |              | move        | Gv              | E1     # movzx
B7             |              | move        | Gv              | E2
B8             | F3           |             | Gv              | Ev     # popcnt
B9,FF          |              | trap        |                 | W      # ud1, ud0
BA             | /4           |             |                 | Ev I1  # bt
BA             | /5-7         |             | Ev              | I1
BC-BD          |              |             | Gv              | Ev     # bsf, bsr, tzcnt, lzcnt
BE             |              | extend      | Gv              | E1     # movsx
BF             |              | extend      | Gv              | E2
C0             |              |             | E1 G1           |        # xadd
C1             |              |             | Ev Gv           |
C3             | m np         | move        | Ey              | Gy     # movnti
C7             | /1 m W0      |             | W8 rax rdx      |        # cmpxchg8b
C7             | /1 m W1      |             | W16 rax rdx     |
C7             | /3-6 m       |             |                 | W      # xsavec, vmptrld
C7             | /7 m         |             | W8              |        # vmptrst
C7             | /6 r F3      |             |                 | W      # senduipi
C7             | /6-7 r       |             | Ev              |        # rdrand, rdseed, rdpid
C8-CF          |              |             | Zy              |        # bswap
"""

VECTOR_0F = """
0E                   |                  | |     |        # femms
0F                   |                  | |     | W8 I1  # 3DNow!
10,51,58-59,5C-5F    | L V E            | |     | Wf     # movups, sqrtps, addps
11                   | L V E            | | Wf  |
12,2A,5A             | L V E            | |     | W4     # movlps, conversions
13,17                | L V E np 66 m    | | W8  |        # movlps, movhps
14-15,28,54-57       | L V E np 66      | |     | Wx     # unpcklps, movaps, andps
16,5B                | L V E np 66 F3   | |     | W8
29                   | L V E np 66      | | Wx  |        # movaps
2B                   | L V E m          | | Wf  |        # movntps
2C-2D                | L V E F3 F2      | | Gy  | Wf     # cvtss2si
2C-2D                | np 66            | |     | W8
2E-2F                | L V E np 66      | |     | W4     # ucomiss
2E-2F                | E                | |     | W4
41-42,44-47,4A-4B    | V np 66 r        | |     | W      # on mask registers
50,D7                | L V np 66 r      | | G4  | W      # movmskps, pmovmskb
52-53                | L V np F3        | |     | Wf
60-62                | np               | |     | W4     # MMX
63-6B,6F,74-76       | np               | |     | W8
D1-D5,D8-E5,E8-EF    | np               | |     | W8
F1-F6,F8-FE          | np               | |     | W8
D1-D3,E1-E2,F1-F3    | L V E 66         | |     | W16    # shifts
60-6D,6F,74-76       | L V E 66         | |     | Wx     # on packed integers
D4-D5,D8-E5,E8-EF    | L V E 66         | |     | Wx
F4-F6,F8-FE          | L V E 66         | |     | Wx
6E                   | L V E np 66      | |     | Ey     # movd
6F                   | L V E F3         | |     | Wx     # movdqu
6F                   | E F2             | |     | Wx
70                   | np               | |     | W8 I1  # pshufw
70                   | L V E 66 F3 F2   | |     | Wx I1
71-72                | L V np 66 r /2,4,6 | |   | W I1   # shifts
73                   | L V np 66 r /2,6 | |     | W I1
73                   | L V 66 r /3,7    | |     | W I1
71-73                | E 66             | |     | Wx I1
77                   | L V np           | |     |        # emms, vzeroupper
78                   | 66 F2 r          | |     | W I2   # extrq, insertq
79                   | 66 F2 r          | |     | W
78-79                | E F3 F2          | | Gy  | Wf     # vcvtss2usi
78-7B                | E                | |     | W4
7C-7D,D0             | L V 66 F2        | |     | Wx     # haddps, addsubps
7E                   | L V E np 66      | | Ey  |        # movd
7E                   | L V E F3         | |     | W4
7F,E7                | np m             | | W8  |        # movq, movntq
7F                   | np r             | |     | W
7F                   | L V E 66 F3      | | Wx  |        # movdqa, movdqu
7F                   | E F2             | | Wx  |
90                   | V np 66          | |     | W      # kmov
91                   | V np W0 m        | | W2  |
91                   | V np W1 m        | | W8  |
91                   | V 66 W0 m        | | W1  |
91                   | V 66 W1 m        | | W4  |
92,98-99             | V np 66 F2 r     | |     | W
93                   | V np 66 F2 r     | | G4  | W
C2                   | L V E            | |     | Wf I1  # cmpps
C4                   | L V E np 66      | |     | E2 I1  # pinsrw
C5                   | L V E np 66 r    | | G4  | W I1   # pextrw
C6                   | L V E np 66      | |     | Wx I1  # shufps
D6                   | E 66 W0          | | W4  |        # movd
D6                   | L V E 66         | | W8  |        # movq
D6                   | F3 F2 r          | |     | W
E6                   | L V E 66 F3 F2   | |     | W8
E7                   | L V E 66 m       | | Wx  |        # movntdq
F0                   | L V F2 m         | |     | Wx     # lddqu
F7                   | L V np 66 r      | |     | W      # maskmovq
"""

MAP_0F38 = """
00-0B,1C-1E                         | np          | |       | W8  # pshufb
00-0B,1C-1E,28-2B,37-40,CF,DB-DF    | L V 66      | |       | W16
10,14-15                            | 66          | |       | W16 # pblendvb
17,20-25,30-35,41                   | L V 66      | |       | W2  # ptest, pmovsx
80-82,F5                            | 66 m        | |       | W   # invept, wruss
C8-CD                               | np          | |       | W16 # SHA
D8,DC-DF                            | F3          | |       | W   # Key Locker
FA-FB                               | F3 r        | | G4    | W
F0-F1                               | F2          | | Gy    | E   # crc32
F0                                  | np 66 m     | | Gv    | Ev  # movbe
F1                                  | np 66 m     | | Ev    |
F6                                  | 66 F3       | | Gy    | Ey  # adcx, adox
F6,F9                               | np m        | | Ey    |     # wrss, movdiri
F8                                  | 66 F3 F2 m  | |       | W   # movdir64b, enqcmd
FC                                  | m           | | Ey    |     # aadd
0C-0F,13,16,18-1A,2C-2F,36,45-47    | V 66        | |       | W2
52-53,58-5A,78-79,8C,8E,90-93,B4-B5 | V 66        | |       | W
96-9F,A6-AF,B6-BF                   | V E 66      | |       | W4  # fused multiply and add
49                                  | V 66 m      | | W64   |     # sttilecfg
48-4B,5C,5E,6C,72,B0-B1,CB-CD       | V           | |       | W
50-51,D2-D3,DA                      | V E         | |       | W
E0-EF                               | V 66 m 64   | | Ey Gy |     # cmpccxadd
F2                                  | V np        | | Gy    | Ey  # andn
F3                                  | V np /1-3   | | By    | Ey  # blsr, blsmsk, blsi
F5                                  | V np F3 F2  | | Gy    | Ey  # bzhi, pext, pdep
F6                                  | V F2        | | Gy By | Ey  # mulx
F7                                  | V           | | Gy    | Ey  # bextr, shlx, sarx, shrx
10,13,15,20,23,25,30,33,35          | E F3        | | Wx/2  |     # vpmov, which narrows
11,14,21,24,31,34                   | E F3        | | Wx/4  |
12,22,32                            | E F3        | | Wx/8  |
26-2A,38-3A                         | E F3        | |       | W
52-53,68,72,74,9A-9B,AA-AB          | E           | |       | W
00,04,0B-0D,10-16,18-2D,30-40,42-47 | E 66        | |       | W
4A-4F,54-55,58-5B,62-67,6D,70-7F,83 | E 66        | |       | W
88-8B,8D,8F-93,A0-A3,B4-B5,C4,C6-C8 | E 66        | |       | W
CA-CD,CF,DC-DF                      | E 66        | |       | W
"""

MAP_0F3A = """
0F,CC                               | np          | |      | W8 I1  # palignr, sha1rnds4
08-0F,20-22,42,44,CE-CF             | L V E 66    | |      | W I1
40-41,60,62,DF                      | L V 66      | |      | W16 I1
61,63                               | L V 66      | | rcx  | W16 I1 # pcmpestri, pcmpistri
14-17                               | L V E 66 r  | | E4   | I1     # pextrb to extractps
14                                  | L V E 66 m  | | W1   | I1
15                                  | L V E 66 m  | | W2   | I1
16                                  | L V E 66 m  | | Wy   | I1
17                                  | L V E 66 m  | | W4   | I1
19,39                               | V E 66      | | W16  | I1     # vextractf128
1B,3B                               | E 66        | | W32  | I1
1D                                  | V E 66      | | Wx/2 | I1     # vcvtps2ph
F0                                  | F3 =C0      | |      | W I1   # hreset
F0                                  | V F2        | | Gy   | Ey I1  # rorx
00-01,04-05,18,38                   | V E 66      | |      | W16 I1
02,06,30-33,46,48-4C,DE             | V 66        | |      | W I1
5C-5F,68-6F,78-7F                   | V 66        | |      | W I1   # FMA4
03,1A,1E-1F,23,25,3A,3E-3F,43       | E 66        | |      | W I1
50-51,54-55,70-73                   | E 66        | |      | W I1
07-08,0A,26-27,42,52-53,56-57,66-67 | E           | |      | W I1
77,C2                               | E           | |      | W I1
"""

# Half precision.
MAP_5 = """
11                                  | E F3    | | W2 |    # vmovsh
2C-2D,6C-6D,78-79                   | E F3    | | Gy | W2 # vcvtsh2si
6C-6D                               | E F2    | | Gy | W2
7E                                  | E 66    | | E2 |    # vmovw
7E                                  | E F3    | | W2 |
10,18,1B,1D-1E,2A,2E-2F,51,58-5F    | E       | |    | W2
68-6E,74,78-7D                      | E       | |    | W2
"""

MAP_6 = """
13,2C-2D,42-43,4C-4F,56-57          | E       | |    | W2
96-9F,A6-AF,B6-BF,D6-D7             | E       | |    | W2
"""

XOP_8 = """
85-87,8E-8F,95-97,9E-9F,A2-A3,A6,B6 | V np           | |    | W16 I1
C0-C3,CC-CF,EC-EF                   | V np           | |    | W16 I1
"""

XOP_9 = """
01                                  | V np /1-7      | | By | Ey     # blcfill and its kin
02                                  | V np /1,6      | | By | Ey
12                                  | V np /0 r      | |    | Ey     # llwpcb
12                                  | V np /1 r      | | Ey |        # slwpcb
80-83,90-9B,C1-C3,C6-C7,CB          | V np           | |    | W4
D1-D3,D6-D7,DB,E1-E3                | V np           | |    | W16
"""

XOP_10 = """
10                                  | V np           | | Gy | Ey I4  # bextr
12                                  | V np /0-1      | |    | E4 I4  # lwpins, lwpval
"""

# By the number that VEX, EVEX and XOP give them.
MAPS = {
    0: ONE_BYTE + X87,
    1: GENERAL_0F + VECTOR_0F,
    2: MAP_0F38,
    3: MAP_0F3A,
    5: MAP_5,
    6: MAP_6,
    8: XOP_8,
    9: XOP_9,
    10: XOP_10,
}
