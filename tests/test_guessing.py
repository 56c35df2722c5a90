"""What the walk says when a return address is destroyed, or a library is missing."""

import shutil
from pathlib import Path

import pytest

from tests.support import LIBC_ROWS, STACK, PerfData, Program, Stack, build, require_row
from tests.support.chain import chain
from tests.support.faults import kernel_core, qemu_core, require_native, stack
from tests.support.programs import library
from tests.support.stubs import HOST, qemu_stub

_SMASHES = (Path(__file__).parent / "programs/smashes.c").read_text()
_ELSEWHERE = 0x6000_0000


def _crashed(program: Program) -> Stack:
    with qemu_stub(program, "") as port:
        arguments = "--gdb", f"{HOST}:{port}", "--continue", "--sysroot", program.sysroot
        return stack(*arguments, "--no-inline")[0]


def _as_far_as_main(thread: Stack) -> list[str | None]:
    return thread.functions[: thread.functions.index("main") + 1]


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.parametrize("flags", ["-O2", "-O0", "-O2 -DFILLING=0"])
@pytest.mark.rows_take_turns(3)
def test_the_callers_above_a_destroyed_return_address(row: str, flags: str, tmp_path: Path) -> None:
    require_row(row)
    thread = _crashed(build(row, tmp_path, _SMASHES, f"{flags} -static"))
    assert (_as_far_as_main(thread), thread["end"]) == (["victim", "upper", "main"], "guessed")
    assert thread.column("method")[1] in ("scan", "frame-pointer")


@pytest.mark.parametrize("row", [row for row in LIBC_ROWS if row != "x86_64"])  # its `ret` faults
@pytest.mark.rows_take_turns(3)
@pytest.mark.pitfall("stale link register")
def test_a_return_to_nowhere_blames_no_bystander(row: str, tmp_path: Path) -> None:
    require_row(row)
    thread = _crashed(build(row, tmp_path, _SMASHES, "-O2 -DRETURNS -static"))
    assert (_as_far_as_main(thread), thread["end"]) == ([None, "upper", "main"], "guessed")


_CLEARS = """
    #include <string.h>
    #include "common.h"
    static char *volatile cleared_to;
    APART int handler(int n) {
        char buffer[16], *start = buffer;
        __asm__("" : "+r"(start));
        memset(start, 0, cleared_to - start);
        return *(volatile int *)(long)opaque(0);
    }
    int (*volatile hook)(int) = handler;
    APART int inner(int n) { return opaque(hook(n)) + 1; }
    APART int outer(int n) {
        char room[3000];
        cleared_to = room + 2900;
        return opaque(inner(n)) + 1;
    }
    APART int nearest(int n) { return opaque(outer(n)) + 1; }
    APART int upper(int n) { return opaque(nearest(n)) + 1; }
    int main(void) { return opaque(upper(opaque(3))) + 1; }
"""


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.parametrize("flags", ["-O2", "-O0"])
@pytest.mark.rows_take_turns(3)
def test_zeros_over_several_frames_make_no_root(row: str, flags: str, tmp_path: Path) -> None:
    """Like a fiber's first function, `handler` is only called through a pointer."""
    require_row(row)
    thread = _crashed(build(row, tmp_path, _CLEARS, f"{flags} -fno-stack-protector -static"))
    # Which of these two is spared depends on whether a return address lies below a frame's arrays.
    found = [name for name in _as_far_as_main(thread) if name not in ("inner", "nearest")]
    assert (found, thread["end"]) == (["handler", "upper", "main"], "guessed")


_CLEARS_IN_LIBRARY = """
    #include <search.h>
    #include "common.h"
    int lost(int n);
    APART int compare(const void *key, const void *element) {
        unsigned long here, *word = &here;
        __asm__("" : "+r"(word));
        for (; word < (unsigned long *)key; word++)
            if (*word - (unsigned long)lost < 128)
                *word = 0;
        return *(volatile int *)(long)opaque(0);
    }
    APART int lost(int n) { return !lfind(&n, &n, &(size_t){1}, sizeof n, compare); }
    int (*volatile hook)(int) = lost;
    APART int upper(int n) { return opaque(hook(n)) + 1; }
    int main(void) { return opaque(upper(opaque(3))) + 1; }
"""


def test_a_library_s_function_that_the_program_calls_is_no_root(tmp_path: Path) -> None:
    """No call in its own file names `lfind`, and none at all names `lost`."""
    require_native()
    program = build("x86_64", tmp_path, _CLEARS_IN_LIBRARY, "-O2 -Wl,-z,now")
    thread = stack(kernel_core(program, "", tmp_path / "core").core, "--no-inline")[0]
    assert _as_far_as_main(thread) == ["compare", "lfind", "upper", "main"]
    assert thread["end"] == "guessed"


_PLANTS_A_NULL = """
    #include <ucontext.h>
    #include "common.h"
    static ucontext_t fiber, maker_context;
    static char *volatile top;
    APART void clear(void *planted) {
        void *here, **word = &here;
        static void *volatile wanted;
        wanted = planted;
        __asm__("" : "+r"(word));
        for (; (char *)word < top; word++)
            if (*word == wanted)
                *word = 0;
    }
    APART void fiber_main(void) {
        clear(__builtin_return_address(0));
        sink = *(volatile int *)(long)opaque(0);
    }
    APART int maker(int n) {
        char room[ROOM] __attribute__((aligned(16)));
        getcontext(&fiber);
        fiber.uc_stack = (stack_t){.ss_sp = room, .ss_size = sizeof room - 64};
        top = room + sizeof room - 64;
        makecontext(&fiber, fiber_main, 0);
        return swapcontext(&maker_context, &fiber) + n;
    }
    int (*volatile hook)(int) = maker;
    APART int upper(int n) { return opaque(MAKER(n)) + 1; }
    int main(void) { return opaque(upper(opaque(4096))) + 1; }
"""


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.parametrize(
    "flags",
    ["-O0 -DROOM=4096 -DMAKER=maker", "-O2 -DROOM=n -DMAKER=maker", "-O2 -DROOM=4096 -DMAKER=hook"],
)
@pytest.mark.rows_take_turns(2)
def test_a_null_in_its_maker_s_frame_is_a_fiber_s_root(
    row: str, flags: str, tmp_path: Path
) -> None:
    require_row(row)
    thread = _crashed(build(row, tmp_path, _PLANTS_A_NULL, f"{flags} -static"))
    assert (thread.functions, thread["end"]) == (["fiber_main"], "outermost")


_CALLS_A_POINTER = """
    func outer; .cfi_startproc; push %rax; .cfi_def_cfa_offset 16
    call *%rax; in_outer: hlt; .cfi_endproc; endfunc outer
    func start; .cfi_startproc; .cfi_undefined %rip
    call outer; in_start: hlt; .cfi_endproc; endfunc start
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return chain("x86_64", tmp_path_factory.mktemp("guessing"), _CALLS_A_POINTER)


def _unwound(program: Program, path: str, words: list[int], record: int = 0) -> Stack:
    """A sample in code that we lack, which `outer` has called."""
    recording = PerfData.of(program)
    recording.mmap(path, _ELSEWHERE, 1 << 20)
    callers = program["in_outer"], 0, program["in_start"]
    recording.sample(_ELSEWHERE + 16, [*words, *callers], {"bp": record})
    return recording.unwind("--sysroot", program.sysroot)[0]


@pytest.mark.parametrize(("word", "end"), [(5, "outermost"), (_ELSEWHERE + 99, "guessed")])
def test_a_scan_is_whole_only_if_it_passes_no_return_address(
    program: Program, word: int, end: str
) -> None:
    found = _unwound(program, "/lib/absent.so", [1, word, 2])
    assert (found.functions, found["end"]) == ([None, "outer", "start"], end)


def test_stale_frames_in_a_missing_library_s_are_refused(program: Program) -> None:
    """By the tables, `outer` would have been called by the `call leaf` in `middle`."""
    stale = [program["in_outer"], 0, program["middle_return"], 1, 2, 3, program["root_return"]]
    found = _unwound(program, "/lib/absent.so", stale)
    assert (found.functions, found["end"]) == ([None, "outer", "start"], "guessed")


@pytest.mark.parametrize(("saved", "end"), [(7, "outermost"), (STACK + 32, "guessed")])
def test_generated_code_that_keeps_no_record(program: Program, saved: int, end: str) -> None:
    """HotSpot's saves the frame pointer without setting it. A lone pointer to code says nothing."""
    found = _unwound(program, "//anon", [1, saved, _ELSEWHERE + 999_000, 2, 0], record=STACK + 32)
    assert (found.functions, found["end"]) == ([None, "outer", "start"], end)


def test_stitching_does_not_make_a_guess_whole(program: Program) -> None:
    recording = PerfData.of(program)
    recording.mmap("/lib/absent.so", _ELSEWHERE, 0x1000)
    recording.sample(_ELSEWHERE + 16, [5, program["in_outer"], 0, program["in_start"]])
    recording.sample(_ELSEWHERE + 16, [_ELSEWHERE + 99, program["in_outer"]], cut=True)
    whole, guessed = recording.unwind("--sysroot", program.sysroot)
    assert (guessed.functions, guessed.column("method")[-1]) == (whole.functions, "stitched")
    assert (whole["end"], guessed["end"]) == ("outermost", "guessed")


_HANDLES = """
    #include <signal.h>
    #include "common.h"
    APART void on_fault(int number) { sink = *(volatile int *)(long)opaque(0); }
    APART int faults(int n) { return *(volatile int *)(long)n + opaque(n); }
    APART int upper(int n) { return opaque(faults(n)) + 1; }
    int main(void) {
        struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_RESETHAND};
        sigaction(SIGSEGV, &action, 0);
        return opaque(upper(opaque(0))) + 1;
    }
"""


@pytest.mark.parametrize("row", ["arm", "thumb"])
def test_a_signal_s_trampoline_in_a_missing_c_library(row: str, tmp_path: Path) -> None:
    require_row(row)
    program = build(row, tmp_path, _HANDLES, "-O2")
    (program.sysroot / "lib").mkdir()
    for name in "libc.so.6", "libgcc_s.so.1", "ld-linux-armhf.so.3":
        shutil.copy(library(row, name), program.sysroot / "lib")
    core = qemu_core(program, "", tmp_path / "core").core
    (program.sysroot / "lib/libc.so.6").unlink()
    thread = stack(core, "--sysroot", program.sysroot, "--no-inline")[0]
    assert _as_far_as_main(thread) == ["on_fault", None, "faults", "upper", "main"]
    assert thread.column("kind")[1] == "signal"
    assert thread["end"] == "guessed"
