"""The numbers and layouts in arch/ and unspool.h, against each toolchain's Linux headers."""

import subprocess

import pytest

from tests.support import LIBC_ROWS, require_row
from tests.support.programs import ODD_ROWS
from tests.support.running import compiler
from unspool.arch import ARCHES, Arch

_HEADERS = (
    *("stddef.h", "errno.h", "fcntl.h", "signal.h", "ucontext.h", "sys/ioctl.h", "sys/procfs.h"),
    *("sys/syscall.h", "asm/perf_regs.h", "linux/perf_event.h", "unspool.h"),
)
_CALLS = "read write close openat pipe2 ppoll getpid gettid tgkill prctl sigaltstack"
_CONSTANTS = "O_NONBLOCK O_CLOEXEC SA_SIGINFO SA_ONSTACK SS_ONSTACK SS_DISABLE EAGAIN ENAMETOOLONG"

# By ELF machine: perf's prefix; perf's name and the member of ucontext_t for the pc and for sp.
_X86_64 = "X86", ("IP", "gregs[REG_RIP]"), ("SP", "gregs[REG_RSP]")
_I386 = "X86", ("IP", "gregs[REG_EIP]"), ("SP", "gregs[REG_ESP]")
_POWERPC = "POWERPC", ("NIP", "gp_regs[PT_NIP]"), ("R1", "gp_regs[PT_R1]")
_NAMES = {
    62: _X86_64,
    8: ("MIPS", ("PC", "pc"), ("R29", "gregs[29]")),
    3: _I386,
    40: ("ARM", ("PC", "arm_pc"), ("SP", "arm_sp")),
    183: ("ARM64", ("PC", "pc"), ("SP", "sp")),
    20: _POWERPC,
    21: _POWERPC,
    243: ("RISCV", ("PC", "__gregs[REG_PC]"), ("SP", "__gregs[REG_SP]")),
}


def _signal_frames(arch: Arch, members: dict[str, str]) -> list[str]:
    """Of rt_sigframe, which has these before its ucontext_t. PowerPC's holds a pointer."""
    platform = arch.platform
    context = platform.trampolines[0 if arch.word == 8 else -1].context
    if arch.name == "ppc32":
        return [f"64 + 16 + 128 + offsetof(ucontext_t, uc_mcontext.uc_regs) == {context}"]
    if arch.abi.back_chain:
        return [f"128 + offsetof(ucontext_t, uc_mcontext.regs) == {context}"]
    before = {"x86_64": 0, "i386": 12 + 128}.get(arch.name, 128)
    if arch.name.startswith("mips"):  # o32's registers have 64 bits here, of which we read the low
        before += 24 + 4 * (arch.name == "mips")
    return [
        f"{before} + offsetof(ucontext_t, uc_mcontext.{member})"
        f" == {context + arch.word * platform.signal_context.index(name)}"
        for name, member in members.items()
    ]


@pytest.mark.parametrize("row", [row for row in LIBC_ROWS if row not in ODD_ROWS])
def test_they_are_those_of_the_headers(row: str) -> None:
    require_row(row)
    arch = ARCHES[row]
    platform = arch.platform
    prefix, pc, sp = _NAMES[arch.elf_machine]
    registers = {"pc": pc, arch.abi.stack_pointer: sp}
    perf_numbers = {name: n for n, name in sorted(platform.perf_numbers.items(), reverse=True)}
    in_sigreturn = "-ENOSYS" if prefix == "X86" else "SYS_rt_sigreturn"
    facts = [
        f"SYS_perf_event_open == {platform.perf_event_open}",
        "SYS_clone == {} && SYS_clone3 == {}".format(*platform.system_calls.clones),
        "SYS_exit == {} && SYS_exit_group == {}".format(*platform.system_calls.exits),
        f"PERF_EVENT_IOC_ENABLE == {platform.plain_ioctl | 0x2400}",
        f"{platform.trampolines[-1].number} == {in_sigreturn}",
        *(f"PERF_REG_{prefix}_{perf} == {perf_numbers[n]}" for n, (perf, _) in registers.items()),
        *_signal_frames(arch, {name: member for name, (_, member) in registers.items()}),
        *(f"USP_{name.upper()} == SYS_{name}" for name in _CALLS.split()),
        *(f"(int)USP_{name} == (int){name}" for name in _CONSTANTS.split()),
        "USP_SIGACTION == SYS_rt_sigaction && USP_O_REPLACE == (O_WRONLY | O_CREAT | O_TRUNC)",
        "USP_REGISTERS == ELF_NGREG",
        f"USP_PC == {platform.core_registers.index('pc')}",
        f"USP_SP == {platform.core_registers.index(arch.abi.stack_pointer)}",
        "offsetof(struct usp_notes, status.registers) == offsetof(struct elf_prstatus, pr_reg)",
        "sizeof ((struct usp_notes *)0)->status == sizeof(struct elf_prstatus)",
        "sizeof ((struct usp_notes *)0)->process == sizeof(struct elf_prpsinfo)",
        "offsetof(struct usp_siginfo, address) == offsetof(siginfo_t, si_addr)",
        "offsetof(struct perf_event_mmap_page, data_head) == 1024",
    ]
    source = "".join(f"#include <{name}>\n" for name in _HEADERS)
    source += "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = [*compiler(row), "-D_GNU_SOURCE", "-fsyntax-only", "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
