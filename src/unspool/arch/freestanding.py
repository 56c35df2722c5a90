"""What a program with no C library must know of Linux, and how to compile one for any processor."""

from collections.abc import Mapping
from typing import NamedTuple

from unspool.arch.model import Arch

_CALLS = """
                x86_64   i386    arm  ppc32  ppc64  generic  riscv32    o32    n64
read                 0      3      3      3      3       63       63   4003   5000
write                1      4      4      4      4       64       64   4004   5001
close                3      6      6      6      6       57       57   4006   5003
openat             257    295    322    286    286       56       56   4288   5247
unlinkat           263    301    328    292    292       35       35   4294   5253
mkdirat            258    296    323    287    287       34       34   4289   5248
renameat           264    302    329    293    293       38        -   4295   5254
renameat2            -      -      -      -      -        -      276      -      -
getdents64         217    220    217    202    202       61       61   4219   5308
lseek                8      -      -      -     19       62        -      -   5008
llseek               -    140    140    140      -        -       62   4140      -
fstat                5      -      -      -    108       80        -      -   5005
fstat64              -    197    197    197      -        -        -   4215      -
statx                -      -      -      -      -        -      291      -      -
fcntl               72     55     55     55     55       25       25   4055   5070
flock               73    143    143    143    143       32       32   4143   5071
fsync               74    118    118    118    118       82       82   4118   5072
ioctl               16     54     54     54     54       29       29   4054   5015
pipe2              293    331    359    317    317       59       59   4328   5287
dup3               292    330    358    316    316       24       24   4327   5286
mmap                 9    192    192    192     90      222      222   4210   5009
munmap              11     91     91     91     91      215      215   4091   5011
ppoll              271    309    336    281    281       73        -   4302   5261
ppoll_time64         -    414    414    414      -        -      414   4414      -
clock_gettime      228    265    263    246    246      113        -   4263   5222
clock_gettime64      -    403    403    403      -        -      403   4403      -
signalfd4          289    327    355    313    313       74       74   4324   5283
rt_sigaction        13    174    174    173    173      134      134   4194   5013
rt_sigprocmask      14    175    175    174    174      135      135   4195   5014
kill                62     37     37     37     37      129      129   4037   5060
clone               56    120    120    120    120      220      220   4120   5055
execve              59     11     11     11     11      221      221   4011   5057
wait4               61    114    114    114    114      260        -   4114   5059
waitid               -      -      -      -      -        -       95      -      -
exit_group         231    252    248    234    234       94       94   4246   5205
setsid             112     66     66     66     66      157      157   4066   5110
setpgid            109     57     57     57     57      154      154   4057   5107
getpid              39     20     20     20     20      172      172   4020   5038
geteuid            107    201    201     49     49      175      175   4049   5105
prctl              157    172    172    171    171      167      167   4192   5153
prlimit64          302    340    369    325    325      261      261   4338   5297
ptrace             101     26     26     26     26      117      117   4026   5099
uname               63    122    122    122    122      160      160   4122   5061
"""


def _calls(column: str) -> dict[str, int]:
    """Of two calls for one job, a column has the one that old kernels know too."""
    head, *rows = map(str.split, _CALLS.strip().splitlines())
    numbers = {name: dict(zip(head, cells, strict=True))[column] for name, *cells in rows}
    return {name: int(number) for name, number in numbers.items() if number != "-"}


class StatOffsets(NamedTuple):
    """In what the architecture's fstat, fstat64 or statx fills in."""

    mode: int
    inode: int
    size: int
    modified: int
    changed: int


# By their names in C. Those that are the same everywhere are in the agent's source.
_NUMBERS = {
    "O_CREAT": 0o100,
    "O_EXCL": 0o200,
    "O_NOCTTY": 0o400,
    "O_NONBLOCK": 0o4000,
    "O_LARGEFILE": 0o100000,
    "O_NOFOLLOW": 0o400000,
    "MAP_ANONYMOUS": 0x20,
    "RLIMIT_NOFILE": 7,
    "SIGCHLD": 17,
    "SIGTSTP": 20,
    "SIGXFSZ": 25,
    "SIG_BLOCK": 0,
    "SIG_UNBLOCK": 1,
    "SIG_SETMASK": 2,
}

LAST_COMMON_ERROR = 34  # up to ERANGE, every Unix numbers its errors alike
# Of the later ones, those that the agent looks for or that reading a file can give.
_ERRORS = {
    "ENAMETOOLONG": 36,
    "ENOSYS": 38,
    "ELOOP": 40,
    "EBADMSG": 74,
    "EOVERFLOW": 75,
    "EOPNOTSUPP": 95,
    "ENOTCONN": 107,
    "ETIMEDOUT": 110,
    "ESTALE": 116,
}


class SignalLayout(NamedTuple):
    """Of the kernel's structures."""

    set_bytes: int = 8  # of a sigset_t
    handler_word: int = 0  # in a struct sigaction
    stack_size_word: int = 2  # in a stack_t


class DebugTags(NamedTuple):
    """Where a dynamic section is read-only, its entries that say where DT_DEBUG's value is."""

    absolute: int
    relative: int  # to the entry


class Freestanding(NamedTuple):
    calls: Mapping[str, int]
    stat: StatOffsets
    prefixes: tuple[str, ...]  # patterns for how the names of its cross compilers begin
    clang_target: str
    flags: str  # for GCC and clang: the oldest processor of the family, with no FPU
    zig_target: str
    zig_flags: str  # the same for zig, which names processors otherwise
    numbers: Mapping[str, int] = _NUMBERS
    errors: Mapping[str, int] = _ERRORS
    signals: SignalLayout = SignalLayout()
    stat_time: str = "long"  # the C type of the seconds, and of the nanoseconds after them
    debug_tags: DebugTags | None = None
    perf_stacks_since: str = "4.3"  # the release from which perf events have all that we ask


_X86_64 = Freestanding(
    _calls("x86_64"),
    StatOffsets(mode=24, inode=8, size=48, modified=88, changed=104),
    ("x86_64",),
    "x86_64-linux-gnu",
    "-m64 -march=x86-64",
    "x86_64-linux-none",
    "-mcpu=x86_64",
)
_I386 = Freestanding(
    _calls("i386"),
    StatOffsets(mode=16, inode=88, size=44, modified=72, changed=80),
    ("i?86", "x86_64"),
    "i386-linux-gnu",
    "-m32 -march=i486",
    "x86-linux-none",
    "-mcpu=i486",
)
_ARM = Freestanding(
    _calls("arm"),
    StatOffsets(mode=16, inode=96, size=48, modified=80, changed=88),
    ("arm",),
    "arm-linux-gnueabi",
    "-marm -march=armv5t -mfloat-abi=soft",
    "arm-linux-eabi",
    "-mcpu=arm1020t",
    numbers=_NUMBERS | {"O_LARGEFILE": 0o400000, "O_NOFOLLOW": 0o100000},
)
_AARCH64 = _ARM._replace(
    calls=_calls("generic"),
    stat=StatOffsets(mode=16, inode=8, size=48, modified=88, changed=104),
    prefixes=("aarch64",),
    clang_target="aarch64-linux-gnu",
    flags="-march=armv8-a -mgeneral-regs-only",
    zig_target="aarch64-linux-none",
    zig_flags="-mcpu=generic",
)
_PPC32 = Freestanding(
    _calls("ppc32"),
    StatOffsets(mode=16, inode=8, size=48, modified=80, changed=88),
    ("powerpc", "ppc"),
    "powerpc-linux-gnu",
    "-m32 -mcpu=powerpc -msoft-float",
    "powerpc-linux-eabi",
    "-mcpu=ppc",
    numbers=_NUMBERS | {"O_LARGEFILE": 0o200000, "O_NOFOLLOW": 0o100000},
)
_PPC64 = _PPC32._replace(
    calls=_calls("ppc64"),
    stat=_X86_64.stat,
    clang_target="powerpc64-linux-gnu",
    flags="-m64 -mbig-endian -mabi=elfv2 -mcpu=powerpc64 -mno-altivec",
    zig_target="powerpc64-linux-none",
    zig_flags="-mcpu=ppc64-altivec",
)
_PPC64LE = _PPC64._replace(
    clang_target="powerpc64le-linux-gnu",
    flags="-m64 -mlittle-endian -mabi=elfv2",
    zig_target="powerpc64le-linux-none",
    zig_flags="-mcpu=ppc64le",
)
_RISCV64 = Freestanding(
    {name: n for name, n in _calls("generic").items() if name != "renameat"} | {"renameat2": 276},
    _AARCH64.stat,
    ("riscv",),
    "riscv64-linux-gnu",
    "-march=rv64imac -mabi=lp64 -mno-relax",
    "riscv64-linux-none",
    "-mcpu=generic_rv64+m+a+c -mno-relax",
)
_RISCV32 = Freestanding(
    _calls("riscv32"),
    StatOffsets(mode=28, inode=32, size=40, modified=112, changed=96),
    ("riscv",),
    "riscv32-linux-gnu",
    "-march=rv32imac -mabi=ilp32 -mno-relax",
    "riscv32-linux-none",
    "-mcpu=generic_rv32+m+a+c -mno-relax",
    stat_time="long long",
)
# With no GOT and no small data, nothing needs gp.
_MIPS_FLAGS = "-msoft-float -mno-mips16 -mno-abicalls -G0"
_MIPS = Freestanding(
    _calls("o32"),
    StatOffsets(mode=24, inode=16, size=56, modified=72, changed=80),
    ("mips",),
    "mips-linux-gnu",
    f"-EB -mabi=32 -march=mips32 {_MIPS_FLAGS}",
    "mips-linux-eabi",
    "-mcpu=mips32+soft_float+noabicalls",
    numbers={
        "O_CREAT": 0x100,
        "O_EXCL": 0x400,
        "O_NOCTTY": 0x800,
        "O_NONBLOCK": 0x80,
        "O_LARGEFILE": 0x2000,
        "O_NOFOLLOW": 0x20000,
        "MAP_ANONYMOUS": 0x800,
        "RLIMIT_NOFILE": 5,
        "SIGCHLD": 18,
        "SIGTSTP": 24,
        "SIGXFSZ": 31,
        "SIG_BLOCK": 1,
        "SIG_UNBLOCK": 2,
        "SIG_SETMASK": 3,
    },
    errors={
        "ENAMETOOLONG": 78,
        "ENOSYS": 89,
        "ELOOP": 90,
        "EBADMSG": 77,
        "EOVERFLOW": 79,
        "EOPNOTSUPP": 122,
        "ENOTCONN": 134,
        "ETIMEDOUT": 145,
        "ESTALE": 151,
    },
    signals=SignalLayout(set_bytes=16, handler_word=1, stack_size_word=1),
    stat_time="int",
    debug_tags=DebugTags(absolute=0x70000016, relative=0x70000035),  # DT_MIPS_RLD_MAP and _REL
    perf_stacks_since="5.13",
)
_MIPS64 = _MIPS._replace(
    calls=_calls("n64"),
    clang_target="mips64-linux-gnuabi64",
    flags=f"-EB -mabi=64 -march=mips64 {_MIPS_FLAGS}",
    zig_target="mips64-linux-none",
    zig_flags="-mcpu=mips64+soft_float+noabicalls -mno-abicalls -mno-gpopt",
)

_BY_ARCH = {
    "x86_64": _X86_64,
    "i386": _I386,
    "arm": _ARM,
    "armeb": _ARM._replace(
        clang_target="armeb-linux-gnueabi",
        flags="-marm -march=armv7-a -mfloat-abi=soft -mbig-endian",  # BE8 is the default from v7 on
        zig_target="armeb-linux-eabi",
        zig_flags="-mcpu=generic+v7a",
    ),
    "aarch64": _AARCH64,
    "aarch64_be": _AARCH64._replace(
        clang_target="aarch64_be-linux-gnu",
        flags=f"{_AARCH64.flags} -mbig-endian",
        zig_target="aarch64_be-linux-none",
    ),
    "ppc32": _PPC32,
    # A kernel runs programs of either ABI, and LLVM's linker knows only the second.
    "ppc64": _PPC64,
    "ppc64-elfv2": _PPC64,
    "ppc64le": _PPC64LE,
    "ppc64le-elfv1": _PPC64LE,
    "riscv64": _RISCV64,
    "riscv32": _RISCV32,
    "mips": _MIPS,
    "mipsel": _MIPS._replace(
        clang_target="mipsel-linux-gnu",
        flags=_MIPS.flags.replace("-EB", "-EL"),
        zig_target="mipsel-linux-eabi",
    ),
    "mips64": _MIPS64,
    "mips64el": _MIPS64._replace(
        clang_target="mips64el-linux-gnuabi64",
        flags=_MIPS64.flags.replace("-EB", "-EL"),
        zig_target="mips64el-linux-none",
    ),
}


def freestanding(arch: Arch) -> Freestanding:
    return _BY_ARCH[arch.name]
