"""Signal frames, laid out as Linux's arch/*/kernel/signal*.c lay them out.

leaf is the handler. The signal came at the first instruction of bare, which middle had called.
"""

import errno
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks.referee import ARCHES
from tests.support import STACK, PerfData, Program, Stack
from tests.support.chain import FRAME, JUNK, chain, frames, just_called, returns


class Layout(NamedTuple):
    row: str
    code: str
    context: int  # where the registers, or on PowerPC a pointer to them, lie from sp
    pops: int = 0  # by the first instruction


LAYOUTS = {
    "x86_64": Layout("x86_64", "mov $15, %rax; syscall", 40),
    "x86_64-short": Layout("x86_64", "mov $15, %eax; syscall", 40),
    "i386": Layout("i386", "pop %eax; mov $119, %eax; int $0x80", 4, pops=4),
    "i386-rt": Layout("i386", "mov $173, %eax; int $0x80", 160),
    "arm": Layout("arm", "mov r7, #119; svc 0", 32),
    "arm-rt": Layout("arm", "mov r7, #173; svc 0", 160),
    "arm-kernel": Layout("arm", "mov r7, #119; svc 0x900077", 32),
    "arm-kernel-rt": Layout("arm", "mov r7, #173; svc 0x9000ad", 160),
    "arm-compat": Layout("arm", "mov r7, #119; svc 119", 32),
    "arm-compat-rt": Layout("arm", "mov r7, #173; svc 173", 160),
    "thumb-compat": Layout("thumb", "movs r7, #119; svc 119", 32),
    "thumb-compat-rt": Layout("thumb", "movs r7, #173; svc 173", 160),
    "thumb": Layout("thumb", "movs r7, #119; svc 0", 32),
    "thumb-rt": Layout("thumb", "movs r7, #173; svc 0", 160),
    "thumb2": Layout("thumb", "mov.w r7, #119; svc 0", 32),
    "thumb2-rt": Layout("thumb", "mov.w r7, #173; svc 0", 160),
    "aarch64": Layout("aarch64", "mov x8, #139; svc 0", 312),
    "ppc32": Layout("ppc32", "li 0, 119; sc", 92),
    "ppc32-rt": Layout("ppc32", "li 0, 172; sc", 256),
    "ppc64": Layout("ppc64", "addi 1, 1, 128; li 0, 172; sc", 352, pops=128),
    "ppc64le": Layout("ppc64le", "addi 1, 1, 128; li 0, 172; sc", 352, pops=128),
    "riscv64": Layout("riscv64", "li a7, 139; ecall", 304),
    "riscv64-lpad": Layout("riscv64", "auipc zero, 0; li a7, 139; ecall", 304),
    "riscv32": Layout("riscv32", "li a7, 139; ecall", 288),
    "mips": Layout("mips", "li $2, 4119; syscall", 32),
    "mips-rt": Layout("mips", "li $2, 4193; syscall", 184),
    "mipsel": Layout("mipsel", "li $2, 4119; syscall", 32),
    "mipsel-rt": Layout("mipsel", "li $2, 4193; syscall", 184),
    "mips64el": Layout("mips64el", "li $2, 5211; syscall", 192),
}
# The positions of the pc, sp and link register among the saved words.
_SAVED = {
    "x86_64": (16, 15, None),
    "i386": (14, 7, None),
    "arm": (15, 13, 14),
    "aarch64": (32, 31, 30),
    "ppc": (32, 1, 36),
    "riscv": (0, 2, 1),
    "mips": (1, 61, 65),  # each has 64 bits
    "mipsel": (0, 60, 64),
    "mips64el": (72, 29, 31),
}
# The register that holds the number of a system call.
_NUMBER = {"arm": "r7", "aarch64": "x8", "ppc": "r0", "riscv": "x17", "mips": "r2"}
_CPSR, _POINTED_AT, _SIZE, _KERNEL_PAGE = 16, 512, 1024, 0x7000_0000


def _signal_frame(program: Program, layout: Layout, sp: int, pc: int | None = None) -> bytes:
    """From the trampoline's stack pointer up. `sp` is the interrupted code's."""
    arch = ARCHES[layout.row]
    words, at = [JUNK] * (_SIZE // arch.word), layout.context // arch.word
    if arch.family == "ppc":
        words[at], at = STACK + FRAME + _POINTED_AT, _POINTED_AT // arch.word
    pc_at, sp_at, link_at = _SAVED.get(layout.row) or _SAVED[arch.family]
    pushed, registers = just_called(program, "middle")
    words[at + pc_at], words[at + sp_at] = pc or program["bare"], sp
    if link_at:
        words[at + link_at] = registers["link"]
    if arch.family == "arm":
        words[at + _CPSR] = 0x30 if layout.row == "thumb" else 0x10
    return arch.words(*words) + pushed + frames(program, "root")


def _in_the_call(layout: Layout) -> dict[str, int]:
    """The registers while the kernel runs the trampoline's system call."""
    arch, sp = ARCHES[layout.row], {"sp": STACK + FRAME + layout.pops}
    if arch.family in _NUMBER:
        return sp | {_NUMBER[arch.family]: int(re.search(r"\d{4}|1[137]\d", layout.code)[0])}
    return sp | {"ax": -errno.ENOSYS % 256**arch.word}


def _with_trampoline(layout: Layout, folder: Path) -> Program:
    code = "".join(f"step{n}: {line}\n" for n, line in enumerate(layout.code.split(";")))
    restorer = f"nop; func restorer; restorer_return: {code}endfunc restorer"
    return chain(layout.row, folder, f"{restorer}; framed neighbour, bare")


def _check_under_signal(program: Program, stack: Stack, handler: list[int], at: int) -> None:
    expected = [*handler, at, program["bare"], *returns(program, "middle", "root")]
    assert (stack.addresses, stack["end"]) == (expected, "outermost")
    assert stack.column("kind")[-4:] == ["signal", "call", "call", "call"]
    assert (stack.functions[-3], stack.column("method")[-3]) == ("bare", "signal")


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.pitfall("signal on a first instruction")
@pytest.mark.pitfall("PowerPC signal frames")
def test_a_signal_frame(name: str, tmp_path: Path) -> None:
    layout = LAYOUTS[name]
    program = _with_trampoline(layout, tmp_path)
    above = _signal_frame(program, layout, STACK + FRAME + _SIZE)
    recording, steps = PerfData.of(program), range(layout.code.count(";") + 1)
    for _ in ("cold", "warm"):
        recording.sample(program["leaf_return"], frames(program, "restorer") + above)
    for n in steps:
        popped = layout.pops if n else 0
        recording.sample(program[f"step{n}"], above[popped:], {"sp": STACK + FRAME + popped})
    recording.sample(program["neighbour"], above[layout.pops :], _in_the_call(layout))
    pushed, link = just_called(program, "middle")
    recording.sample(program["neighbour"], pushed + frames(program, "root") + above, link)
    cold, warm, *inside, returning, called = recording.unwind("--sysroot", program.sysroot)
    _check_under_signal(program, returning, [], program["neighbour"])
    assert returning.functions[0] == "restorer"
    assert called.functions == ["neighbour", "middle", "root"]
    for stack in (cold, warm):
        _check_under_signal(program, stack, returns(program, "leaf"), program["restorer"])
    for n, stack in zip(steps, inside, strict=True):
        _check_under_signal(program, stack, [], program[f"step{n}"])


@pytest.mark.parametrize(
    "name", [name for name in LAYOUTS if not re.search("x86_64|thumb2|kernel|compat|lpad", name)]
)
def test_a_trampoline_in_a_page_of_the_kernel_that_we_lack(name: str, tmp_path: Path) -> None:
    layout = LAYOUTS[name]
    program, arch = chain(layout.row, tmp_path), ARCHES[layout.row]
    recording, trampoline = PerfData.of(program), _KERNEL_PAGE + 0x100
    recording.mmap("[sigpage]" if arch.family == "arm" else "[vdso]", _KERNEL_PAGE, 0x1000)
    handler = frames(program, "root")[: -arch.word] + arch.words(trampoline)
    above = _signal_frame(program, layout, STACK + FRAME + _SIZE)
    recording.sample(program["leaf_return"], handler + above)
    if arch.family in _NUMBER:
        recording.sample(trampoline + 12, above[layout.pops :], _in_the_call(layout))
    stack, *returning = recording.unwind("--sysroot", program.sysroot)
    _check_under_signal(program, stack, returns(program, "leaf"), trampoline)
    for stack in returning:
        _check_under_signal(program, stack, [], trampoline + 12)


def _from_handler(folder: Path, sp: int, pc: str) -> Stack:
    layout = LAYOUTS["aarch64"]
    program = _with_trampoline(layout, folder)
    recording, above = PerfData.of(program), _signal_frame(program, layout, sp, program[pc])
    recording.sample(program["leaf_return"], frames(program, "restorer") + above)
    return recording.unwind("--sysroot", program.sysroot)[0]


def test_the_handler_may_run_on_a_higher_stack(tmp_path: Path) -> None:
    stack = _from_handler(tmp_path, STACK - 0x10_0000, "bare")
    assert stack.functions == ["leaf", "restorer", "bare", "middle"]
    assert stack["end"] == "unreadable-memory"


def test_a_signal_frame_that_leads_to_itself_is_too_deep(tmp_path: Path) -> None:
    stack = _from_handler(tmp_path, STACK + FRAME, "restorer")
    assert (len(stack["frames"]), stack["end"]) == (16384, "too-deep")
