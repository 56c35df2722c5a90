"""The habits of musl, OpenSSL, V8 and HotSpot, in a few instructions with its stack laid out."""

import struct
from pathlib import Path

import pytest

import unspool
from tests.support import PerfData, assemble, binutil, output
from tests.support.perfdata import STACK

_CLONES = {
    "x86_64": """
        xor %eax, %eax; mov $56, %al; syscall; test %eax, %eax; jnz 1f
        xor %ebp, %ebp; pop %rdi; call *%r9; resume: hlt; 1: ret""",
    "i386": """
        push %ebp; xor %eax, %eax; mov $120, %al; int $0x80; test %eax, %eax; jnz 1f
        mov %ebp, %eax; call *%eax; resume: hlt; 1: pop %ebp; ret""",
    "arm": """
        .arm; push {r4-r7}; mov r7, #120; svc 0; tst r0, r0; beq 1f; pop {r4-r7}; bx lr
        1: bl 3f; resume: mov r7, #1; svc 0; b resume; 3: bx r5""",
}


@pytest.mark.parametrize("row", _CLONES)
def test_musl_s_clone_starts_a_thread(row: str, tmp_path: Path) -> None:
    leave = "bx lr" if row == "arm" else "ret"
    source = f"func child; {leave}; endfunc child; func spawn; {_CLONES[row]}; endfunc spawn"
    program = assemble(row, tmp_path, source)
    recording, resume = PerfData.of(program), program["resume"]
    recording.sample(program["child"], [resume] * 16, {"link": resume})
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert (stack.functions, stack["end"]) == (["child", "spawn"], "outermost")


def test_an_exported_name_with_no_size_ends_with_its_function(tmp_path: Path) -> None:
    source = """
        func fill; test %eax, %eax; jz inside; ret; inside: nop; ret
        hidden: push %rbx; in_hidden: pop %rbx; ret
        func other; call hidden; ret; endfunc other"""
    program = assemble("x86_64", tmp_path, source, "-shared")
    recording = PerfData.of(program)
    for label in "inside", "in_hidden":
        recording.sample(program[label])
    output(binutil("x86_64", "strip"), program.file)
    frames = [stack["frames"][0] for stack in recording.unwind("--sysroot", program.sysroot)]
    assert [(frame["function"], int(frame["function_address"], 16)) for frame in frames] == [
        ("fill", program.symbols["fill"]),
        (None, program.symbols["hidden"]),
    ]


_HASHING = """
    func hash; .cfi_startproc
    .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8  /* the CFA is 8 above the word below rsp */
    .cfi_offset %rbp, -16
    nop; hashing: ud2; .cfi_endproc; endfunc hash
    func earlier; .cfi_startproc; push %rax; .cfi_def_cfa BASE, 16
    call *%rax; stale: pop %rax; ret; .cfi_endproc; endfunc earlier
    func update; .cfi_startproc; push %rbp; mov %rsp, %rbp; .cfi_def_cfa %rbp, 16
    sub %rdi, %rsp; call *%rax; in_update: leave; ret; .cfi_endproc; endfunc update
    func root; .cfi_startproc; .cfi_undefined %rip
    call update; in_root: hlt; .cfi_endproc; endfunc root
"""


@pytest.mark.parametrize(("base", "junk"), [("%rsp", 0), ("%rsp", 7), ("%rbp", 7)])
def test_a_scan_goes_on_past_a_stale_word(base: str, junk: int, tmp_path: Path) -> None:
    program = assemble("x86_64", tmp_path, _HASHING.replace("BASE", base))
    hashes = [1, program["stale"], 2, junk, 3, STACK + 8 * 9, program["in_update"]]
    recording = PerfData.of(program)
    recording.sample(program["hashing"], [*hashes, 4, 5, 0, program["in_root"]], {"bp": 6})
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    # The call is through a pointer, so nothing rules out a function between the two.
    assert (stack.functions, stack["end"]) == (["hash", "update", "root"], "guessed")
    assert stack.column("method") == ["context", "scan", "cfi"]


def test_a_builtin_of_v8_s_in_the_frame_of_what_jumped_to_it(tmp_path: Path) -> None:
    source = """
        func Builtins_Leave; call earlier; leaving: leave; pop %rcx; lea (%rsp, %rax, 8), %rsp
        push %rcx; ret; endfunc Builtins_Leave
        func entry; .cfi_startproc; .cfi_undefined %rip
        call *%rax; entered: hlt; .cfi_endproc; endfunc entry"""
    program = assemble("x86_64", tmp_path, _HASHING.replace("BASE", "%rsp") + source)
    recording, words = PerfData.of(program), [program["leaving"], 0, 1, 2, program["entered"]]
    recording.sample(program["earlier"], words, {"bp": STACK + 24})
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert (stack.functions, stack["end"]) == (["earlier", "Builtins_Leave", "entry"], "outermost")


_JAVA = """
    func _start; .cfi_startproc; .cfi_undefined %rip
    call *%rax; in_root: hlt; .cfi_endproc; endfunc _start
    .section .rodata; generated:
    leaf: sub $24, %rsp; mov %rbp, 16(%rsp); in_leaf: xor %ebp, %ebp; add $16, %rsp; pop %rbp; ret
    interpreter: jmp *%rax; pushed: mov -16(%rbp), %rsp; jmp *(%r10, %rbx, 8)
    compiled: push %rbp; sub $32, %rsp; call interpreter; in_compiled: test %eax, %eax; jnz 1f
    call leaf; hlt; 1: add $32, %rsp; pop %rbp; ret
"""


def test_hotspot_s_frames_in_a_dump(tmp_path: Path) -> None:
    """Compiled code keeps no frame pointer. The interpreter makes no calls, and moves its caller's
    return address to make room for locals.
    """
    program, heap = assemble("x86_64", tmp_path, _JAVA), 0x7000_0000
    code = program.elf.get_section_by_name(".rodata").data()
    at = {name: heap + program[name] - program["generated"] for name in program.symbols}
    leaf = [1, 2, STACK + 8 * 6, at["pushed"]]
    interpreted = [3, STACK + 8 * 11, 4, at["in_compiled"], 5, 6, 7]
    words = [*leaf, *interpreted, 8, 9, 10, 11, 12, program["in_root"]]
    memory = {heap: code, STACK: struct.pack(f"<{len(words)}Q", *words)}

    def read(address: int, size: int) -> bytes:
        held = (data[address - start :] for start, data in memory.items() if address >= start)
        return b"".join(held)[:size]

    mappings = [unspool.Mapping(heap, heap + 4096, 0, "//anon")] + [
        unspool.Mapping(start, start + size, offset, program.path)
        for start, size, offset, executable in program.mappings()
        if executable
    ]
    registers = {"pc": at["in_leaf"], "sp": STACK, "rbp": 0}
    cursor = unspool.Cursor(unspool.Snapshot("x86_64", registers, read, mappings, program.sysroot))
    frames = [cursor.frame]
    while cursor.step():
        frames.append(cursor.frame)
    expected = [at["in_leaf"], at["pushed"], at["in_compiled"], program["in_root"]]
    assert [frame.address for frame in frames] == expected
    assert "scan" not in [frame.method for frame in frames]
