"""A fiber's stack ends at its trampoline, though no call precedes the address that leads there."""

from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.recording.recipes import Recipe
from tests.support import LIBC_ROWS, ROWS, PerfData, Program, Stack, assemble
from tests.support.chain import DIALECTS, FRAME, JUNK, RETURNS, chain, frames
from tests.support.stepping import PROGRAMS, Stepped

pytestmark = pytest.mark.pitfall("no end mark")

_CHAINS = (
    ["leaf", "yields", "fiber_main"],
    ["leaf", "fiber_main"],
    ["resumes", "maker", "main"],
    ["first", "maker", "main"],
)
_CALLS_SAVED_REGISTER = {
    "x86_64": "mov %r12, %rdi; call *%r13",
    "i386": "push %esi; call *%edi",
    "arm": "mov r0, r4; blx r5",
    "aarch64": "mov x0, x19; blr x20",
    "ppc": "mr 3, 14; mtctr 15; bctrl",
    "riscv": "mv a0, s1; jalr s2",
    "mips": "move $a0, $s0; jalr $s1",
}


@pytest.mark.rows_take_turns(2)
@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
@pytest.mark.parametrize("row", LIBC_ROWS)
def test_every_instruction_of_a_makecontext_fiber(row: str, static: bool, tmp_path: Path) -> None:
    recipe = Recipe(PROGRAMS / "fibers.c", "fibers", "-O2", "-Wl,-z,now", static=static)
    stepped = Stepped(recipe, row, tmp_path, ("first", "last"))
    for level in "full", "bare":
        walks = stepped.unwind(level)
        in_fiber = [w for w in walks if w.functions[0] in ("leaf", "yields", "fiber_main")]
        assert len(in_fiber) > 20
        for walk in in_fiber:
            assert walk.end == "outermost" and walk.functions[-2] == "fiber_main", (level, walk)
        if level == "full":
            assert [walk for walk in walks if not walk.is_true(*_CHAINS)] == []
            whole = [walk for walk in walks if walk.end == "outermost"]
            in_main = [w for w in whole if "_start" in w.functions or len(w.functions) > 6]
            assert [w for w in in_main if not w.among({"maker", "fiber_main"})] == []


def _program(row: str, folder: Path) -> Program:
    _, _, call, prologue, trap = DIALECTS[row]
    family = referee.ARCHES[row].family
    returns = RETURNS[family]
    calls_saved = _CALLS_SAVED_REGISTER.get(row) or _CALLS_SAVED_REGISTER[family]
    more = f"""
        func make; {returns}
        within: {call} bare; {trap}; endfunc make
        func start; {calls_saved}; start_return: {trap}; endfunc start
        func protector; {prologue}; {call} bare; {trap}; endfunc protector
        framed fiber_main, leaf
        func callback; nop; {returns}; endfunc callback
        func checks; {prologue}; halfway: {call} bare; {trap}; endfunc checks
    """
    return chain(row, folder, more)


def _returning_to(
    program: Program, address: int, *options: str, first: str = "fiber_main"
) -> Stack:
    """The fiber's stack lies in its maker's frame, so a good return address comes next."""
    recording = PerfData.of(program)
    arch = recording.arch
    own = arch.words(*[JUNK] * (FRAME // arch.word - 1), address)
    above = arch.words(*[program.pointer("mark")] * 32)
    recording.sample(program["leaf_return"], frames(program, first) + own + above)
    (stack,) = recording.unwind("--sysroot", program.sysroot, *options)
    return stack


@pytest.mark.rows_take_turns(3)
@pytest.mark.parametrize("row", ROWS)
def test_the_trampolines_of_other_libraries(row: str, tmp_path: Path) -> None:
    """Boost.Context's lies within the function that plants it; libaco's and libco's stand alone."""
    program = _program(row, tmp_path)
    callers = [program["leaf_return"], program["fiber_main_return"]]
    for name in "within", "protector", "start_return":
        stack = _returning_to(program, program.pointer(name))
        assert (stack.addresses, stack["end"]) == ([*callers, program[name]], "outermost"), name
    stack = _returning_to(program, 0)
    assert (stack.addresses, stack["end"]) == (callers, "outermost")


@pytest.mark.rows_take_turns(3)
@pytest.mark.parametrize("row", ROWS)
def test_other_code_pointers_are_no_roots(row: str, tmp_path: Path) -> None:
    """A function that returns; one that does not, but is called; and the middle of one."""
    program = _program(row, tmp_path)
    for name in "callback", "leaf", "halfway":
        stack = _returning_to(program, program.pointer(name))
        assert program[name] not in stack.addresses and stack["end"] != "outermost", name
    # A function that is called has a caller, so it is no fiber's first.
    stack = _returning_to(program, program.pointer("protector"), first="middle")
    assert program["protector"] not in stack.addresses and stack["end"] != "outermost"


@pytest.mark.parametrize(
    ("row", "code"),
    [
        ("x86_64", "mov %rsp, (%rdx); mov %rdi, %rsp; call *%rsi"),
        ("i386", "mov 8(%esp), %eax; mov 4(%esp), %esp; call *%eax"),
        ("thumb", "mov sp, r0; blx r1"),
        ("aarch64", "mov sp, x0; blr x1"),
        ("ppc32", "mr 1, 3; mtctr 4; bctrl"),
        ("riscv64", "mv sp, a0; jalr a1"),
        ("mips", "move $sp, $a0; jalr $a1"),
    ],
)
def test_a_function_that_moves_to_a_new_stack_for_good(row: str, code: str, tmp_path: Path) -> None:
    """Its table says nothing of that."""
    more = f"""
        framed fiber_main, leaf
        framed launches, launch
        func launch; .cfi_startproc; {code}
        launch_return: {DIALECTS[row].trap}; .cfi_endproc; endfunc launch
    """
    program = chain(row, tmp_path, more)
    stack = _returning_to(program, program.pointer("launch_return"))
    assert (stack.functions, stack["end"]) == (["leaf", "fiber_main", "launch"], "outermost")


def test_a_thread_s_function_that_never_returns_keeps_its_caller(tmp_path: Path) -> None:
    """Like a trampoline, musl's is never called directly, and reads r7 without saving it."""
    more = """
        func worker; push {r4, lr}; mov r4, r7; movs r7, #175; svc 0; mov r7, r4; blx r3
        worker_return: udf #0; endfunc worker
    """
    program = chain("thumb", tmp_path, more)
    recording = PerfData.of(program)
    above = recording.arch.words(JUNK, program.pointer("root_return"))
    recording.sample(program["leaf_return"], frames(program, "worker") + above)
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert (stack.functions, stack["end"]) == (["leaf", "worker", "root"], "outermost")


@pytest.mark.parametrize("row", ["x86_64", "aarch64"])
def test_a_scan_does_not_take_a_trampoline(row: str, tmp_path: Path) -> None:
    program = _program(row, tmp_path)
    stack = _returning_to(program, program.pointer("protector"), "--methods", "scan")
    assert program["protector"] not in stack.addresses


def test_a_jump_to_code_that_may_throw_makes_no_trampoline(tmp_path: Path) -> None:
    """As V8's builtins are: entered through a pointer, with a table in a callee-saved register."""
    source = """
        func into_runtime; push %rbp; mov %rsp, %rbp; lea (%rbp, %rax, 8), %r15
        call *%rbx; test %eax, %eax; jz 1f; leave; pop %rcx; lea 8(%r15), %rsp; push %rcx; ret
        1: mov 16(%r13), %rsp; mov 24(%r13), %rbp; jmp *32(%r13); endfunc into_runtime
        func builtin; mov 8(%r13), %rbx; in_builtin: jmp into_runtime; endfunc builtin
        func _start; .cfi_startproc; .cfi_undefined %rip
        call *%rax; entered: hlt; .cfi_endproc; endfunc _start"""
    program = assemble("x86_64", tmp_path, source)
    recording = PerfData.of(program)
    recording.sample(program["in_builtin"], [program["entered"]])
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert (stack.functions, stack["end"]) == (["builtin", "_start"], "outermost")
