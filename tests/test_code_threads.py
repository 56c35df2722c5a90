"""The code after a clone system call is a new thread's root; the parent has a caller there."""

import re
from collections import defaultdict
from itertools import dropwhile
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import LIBC_ROWS, PerfData, Program, assemble, build, output, require_row
from tests.support.programs import ODD_ROWS, library

_SOURCE = Path(__file__).parent / "programs/clone.c"
_NEW_THREAD = _SOURCE.with_name("new_thread.c")
_RESULT = {"x86": "ax", "arm": "r0", "aarch64": "x0", "ppc": "r3", "riscv": "x10", "mips": "r2"}
_X86_SYSTEM_CALLS = {"x86_64": b"\x0f\x05", "i386": b"\xcd\x80"}
_TID = 4321


@pytest.mark.parametrize("level", ["notables", "bare"])  # on ARM it lies outside clone's symbol
@pytest.mark.parametrize("row", [row for row in LIBC_ROWS if row != "arm"])  # its libc is thumb's
@pytest.mark.pitfall("no end mark")
def test_a_thread_s_start_is_outermost(row: str, level: str, tmp_path: Path) -> None:
    require_row(row)
    program = build(row, tmp_path, _SOURCE.read_text(), "-O2 -static -Wl,--build-id=none")
    resume = int(output(TARGETS[row].qemu, program.file), 16)
    program.file.write_bytes(degrade(program.file.read_bytes(), level).data)
    recording = PerfData.of(program)
    recording.sample(program["child"], [resume] * 64, {"link": resume})
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert stack.addresses == [program["child"], resume & recording.arch.code_mask]
    assert stack["end"] == "outermost"


def executed(program, log: Path) -> dict[str, list[int]]:
    """Each instruction's address, by QEMU's number for the thread that ran it."""
    options = "-singlestep", "-d", "exec,nochain", "-D", log
    output(TARGETS[program.row].qemu, *options, program.file)
    threads = defaultdict(list)
    for thread, pc in re.findall(r"Trace (\d+): \S+ \[\w+/(\w+)/", log.read_text()):
        threads[thread].append(int(pc, 16))
    return threads


def walks_from(program, pcs, result: int, caller: int):
    """As a new thread may be, with its parent's return address wherever a Rule could look."""
    recording = PerfData.of(program)
    registers = {"link": caller, _RESULT[recording.arch.family]: result}
    for pc in pcs:
        recording.sample(pc, [caller] * 64, registers)
    return recording.unwind("--sysroot", program.sysroot, "--no-inline")


@pytest.mark.parametrize("row", [row for row in LIBC_ROWS if row != "arm"])
@pytest.mark.pitfall("no end mark")
def test_a_new_thread_has_no_caller_from_its_first_instruction(row: str, tmp_path: Path) -> None:
    require_row(row)
    program = build(row, tmp_path, _NEW_THREAD.read_text(), "-O2 -static -Wl,--build-id=none")
    threads, whole = executed(program, tmp_path / "log"), program.file.read_bytes()
    parent, child = threads["0"], threads["1"]
    # Leaves out the thread's function, and the routine by which i386 enters the kernel.
    in_clone = [pc for pc in child if 0 <= pc - child[0] < 128]
    shared = [pc for pc in in_clone if pc in parent]
    own = [pc for pc in in_clone if pc not in parent]
    assert len(shared) > 1 and len(own) > 3
    in_main = next(pc for pc in parent[parent.index(child[0]) :] if abs(pc - child[0]) > 256)
    caller = in_main | (row in ODD_ROWS)
    # A forked child keeps its parent's number, so what follows the fork is in the log twice.
    forking = list(dropwhile(lambda pc: not 0 <= pc - program["_Fork"] < 16, parent))
    forked = next(pc for pc in forking if forking.count(pc) > 1)

    for level in referee.LEVELS:
        program.file.write_bytes(degrade(whole, level).data)
        born = walks_from(program, shared, 0, caller) + walks_from(program, own, _TID, caller)
        assert [(stack.addresses, stack["end"]) for stack in born] == [
            ([pc], "outermost") for pc in shared + own
        ]
        kept = walks_from(program, shared, _TID, caller) + walks_from(program, [forked], 0, caller)
        assert [stack.addresses[:2] for stack in kept] == [
            [pc, in_main] for pc in [*shared, forked]
        ]


def test_a_parent_that_leaves_under_thumb_s_it(tmp_path: Path) -> None:
    """As in uClibc, where no branch parts the two threads."""
    source = """
        func spawn
            push {r4, r7}; movs r7, #120; svc 0
        either: cmp r0, #0; itt ne; popne {r4, r7}; bxne lr
        child: pop {r0, r1}; blx r1; movs r7, #1; svc 0
        endfunc spawn
        func main; push {r4, lr}; bl spawn
        resume: pop {r4, pc}; endfunc main
    """
    program = assemble("thumb", tmp_path, source)
    caller = program.pointer("resume")
    (new,) = walks_from(program, [program["either"]], 0, caller)
    old, started = walks_from(program, [program["either"], program["child"]], _TID, caller)
    for stack in (new, started):
        assert (stack.functions, stack["end"]) == (["spawn"], "outermost")
    assert old.functions[:2] == ["spawn", "main"]


@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_a_clone3_that_has_tables_but_no_symbol(row: str, tmp_path: Path) -> None:
    """As in the shared C library, where pthread_create calls it."""
    require_row(row)
    path = tmp_path / "libc.so.6"
    path.write_bytes(degrade(library(row, path.name).read_bytes(), "full").data)  # no debug file
    number = path.read_bytes().index(b"\xb8\xb3\1\0\0" + _X86_SYSTEM_CALLS[row])  # mov $435
    libc = Program(row, tmp_path, f"/{path.name}")
    (stack,) = walks_from(libc, [libc.bias + number + 7], 0, libc.bias + number)
    assert (len(stack["frames"]), stack["end"]) == (1, "outermost")


_LIKE_A_THREAD = {
    "a fork, with no new stack": "mov x1, 0; svc 0; cbnz x0, 1f; here: blr x2; mov x8, 93; svc 0",
    "no exit follows": "svc 0; cbz x0, 1f; here: blr x2; bl main",
    "another system call follows": "svc 0; cbz x0, 1f; here: blr x2; mov x8, 64; svc 0",
    "the two never part": "svc 0; here: blr x2; mov x8, 93; svc 0",
}


@pytest.mark.parametrize("shape", _LIKE_A_THREAD)
def test_other_code_after_a_clone_keeps_its_callers(shape: str, tmp_path: Path) -> None:
    source = f"""
        func spawn; stp x29, x30, [sp, -16]!; mov x8, 220; {_LIKE_A_THREAD[shape]}
        1: ldp x29, x30, [sp], 16; ret; endfunc spawn
        func main; stp x29, x30, [sp, -16]!; bl spawn
        resume: ldp x29, x30, [sp], 16; ret; endfunc main
    """
    program = assemble("aarch64", tmp_path, source)
    for result in 0, _TID:
        (stack,) = walks_from(program, [program["here"]], result, program["resume"])
        assert stack.functions[:2] == ["spawn", "main"]


def test_no_system_call_is_seen_before_address_zero(tmp_path: Path) -> None:
    """With a zero before it, this function's first byte would be Thumb's `svc 0`."""
    source = ".arm; func first; mov r0, #0xdf; here: bx lr; endfunc first"
    program = assemble("arm", tmp_path, source, "-Wl,-Ttext=0")
    (stack,) = walks_from(program, [program["here"]], 0, 0)
    assert stack.functions == ["first"]


def test_a_clone_whose_table_covers_the_new_thread_too(tmp_path: Path) -> None:
    """As the sanitizers' does, which is inline assembly."""
    source = """
        func spawn; .cfi_startproc; sub $8, %rsp; .cfi_def_cfa_offset 16
            mov $56, %eax; syscall
        either: test %rax, %rax; jne 1f
        child: pop %rax; pop %rdi; call *%rax
        ended: mov %rax, %rdi; mov $60, %rax; syscall
        1:  add $8, %rsp; .cfi_def_cfa_offset 8; ret; .cfi_endproc; endfunc spawn
        func main; .cfi_startproc; push %rax; .cfi_def_cfa_offset 16; call spawn
        resume: pop %rax; ret; .cfi_endproc; endfunc main
        func work; .cfi_startproc; ret; .cfi_endproc; endfunc work
    """
    program = assemble("x86_64", tmp_path, source)
    pcs, caller = [program[name] for name in ("either", "child", "ended")], program["resume"]
    assert [(s.addresses, s["end"]) for s in walks_from(program, pcs, 0, caller)] == [
        ([pc], "outermost") for pc in pcs
    ]
    assert walks_from(program, pcs[:1], _TID, caller)[0].functions[:2] == ["spawn", "main"]
    recording = PerfData.of(program)
    recording.sample(program["work"], [program["ended"], *[caller] * 8])
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert (stack.functions, stack["end"]) == (["work", "spawn"], "outermost")


@pytest.mark.parametrize("leaves", ["bl", "b"])
def test_a_thread_that_ends_by_way_of_exit(leaves: str, tmp_path: Path) -> None:
    """As in old C libraries."""
    source = f"""
        func spawn; mov x8, 220; svc 0; cbz x0, child; ret
        child: mov x0, x12; blr x10; {leaves} _exit; endfunc spawn
        func _exit; mov x8, 94; svc 0; b _exit; endfunc _exit
        func main; stp x29, x30, [sp, -16]!; bl spawn
        resume: ldp x29, x30, [sp], 16; ret; endfunc main
    """
    program = assemble("aarch64", tmp_path, source)
    (stack,) = walks_from(program, [program["child"]], 0, program["resume"])
    assert (stack.functions, stack["end"]) == (["spawn"], "outermost")
