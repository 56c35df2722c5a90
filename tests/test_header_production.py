"""unspool.h beside other signal handlers, in threads that never call it, and in many files."""

import os
import re
import signal
from itertools import groupby
from pathlib import Path

import pytest

import unspool as api
from tests.support import LIBC_ROWS, ROWS, output, require, require_row
from tests.support.running import INCLUDE, SOURCES, compiler, link, run

NATIVE = os.uname().machine
KILLED = -signal.SIGSEGV
WRAP = "-DUNSPOOL_WRAP_PTHREAD_CREATE=1"
THREADS = SOURCES / "thread_overflows.c"


def crash_in(folder: Path) -> api.Stack:
    (stack,) = api.open(folder / "crash.core")
    return stack


def functions_of(stack: api.Stack) -> list[str | None]:
    """With a recursion as one."""
    return [name for name, _ in groupby(frame.function for frame in stack.frames)]


def reported(log: bytes) -> list[int]:
    return [int(number) for number in re.findall(rb" begin \w+ signal (\d+)", log)]


def write(folder: Path, sources: dict[str, str]) -> list[Path]:
    for name, text in sources.items():
        (folder / name).write_text(f"#include <unspool.h>\n{text}\n")
    return [folder / name for name in sources]


# For each case of earlier_handlers.c: its status, its notes, the signals in the log, and the
# function in the core.
EARLIER = {
    "none": (KILLED, "", [11], "first_fault"),
    "plain": (41, "", [11], "first_fault"),
    "inspects": (40, "deferred", [11, 11], "first_fault"),
    "nodefer": (40, "", [11, 11], "first_fault"),
    "resethand": (KILLED, "handler", [11, 11], "first_fault"),
    "ignored": (KILLED, "survived", [11, 11], "last_fault"),
    "aborts": (-signal.SIGABRT, "", [11, 6], "first_fault"),
    "raises": (KILLED, "", [11, 11], "first_fault"),
    "raises_blocked": (KILLED, "", [11, 11], "first_fault"),
    "aborts_in_thread": (-signal.SIGABRT, "", [11, 6], "last_fault"),
    "faults": (KILLED, "", [11, 11], "first_fault"),
    "overflows": (KILLED, "", [11], "first_fault"),
    "mends": (42, "survived", [11, 11], "last_fault"),
    "no_descriptors": (42, "survived", [11, 11], "last_fault"),
    "jumps": (42, "survived", [11, 11], "last_fault"),
    "jumps_then_thread": (42, "survived", [11, 11], "last_fault"),
    "passes_down": (KILLED, "handler", [11], "first_fault"),
    "steps_aside": (KILLED, "handler", [11, 11], "first_fault"),
    "lingers": (43, "", [11], "last_fault"),
}


def check_earlier_handler(row: str, program: Path, case: str, native: bool = False) -> None:
    status, notes, signals, function = EARLIER[case]
    done = run(row, program, case, status=status, native=native)
    stack = crash_in(program.parent)
    found = done.stdout.decode().strip(), reported(done.stderr), stack.frames[0].function
    assert found == (notes, signals, function), case
    assert stack.signal.address in (0x24, 0x48), case
    if case in ("inspects", "nodefer"):  # the handler prints its context too
        ours, theirs = re.findall(rb"#0 pc (\w+)", done.stderr)
        assert ours == theirs


@pytest.fixture(scope="module")
def earlier_handlers(tmp_path_factory: pytest.TempPathFactory) -> Path:
    program = tmp_path_factory.mktemp("earlier") / "earlier"
    return link(NATIVE, program, "-O2 -pthread", SOURCES / "earlier_handlers.c")


@pytest.mark.parametrize("case", EARLIER)
def test_the_earlier_handler_runs_as_it_would_have(earlier_handlers: Path, case: str) -> None:
    check_earlier_handler(NATIVE, earlier_handlers, case, native=True)


def test_an_earlier_handler_that_always_faults(earlier_handlers: Path) -> None:
    """It nests until the alternate stack is full."""
    run(NATIVE, earlier_handlers, "faults_again", status=KILLED, native=True)
    assert crash_in(earlier_handlers.parent).frames[0].function == "first_fault"


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(1)
def test_earlier_handlers_on_each_row(row: str, tmp_path: Path) -> None:
    program = link(row, tmp_path / "earlier", "-O1 -pthread", SOURCES / "earlier_handlers.c")
    for case in EARLIER:
        check_earlier_handler(row, program, case)


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(2)
def test_a_crash_after_a_mended_fault_with_no_c_library(row: str, tmp_path: Path) -> None:
    program = link(row, tmp_path / "bare", "-O1 -static", SOURCES / "bare_handler.c")
    assert reported(run(row, program, status=KILLED).stderr) == [11, 11]
    stack = crash_in(tmp_path)
    assert (functions_of(stack)[:2], stack.signal) == (
        ["last_fault", "main"],
        (11, "SIGSEGV", 0x48),
    )


def check_overflow(row: str, program: Path, case: str, native: bool = False) -> None:
    (program.parent / "crash.core").unlink(missing_ok=True)
    assert reported(run(row, program, case, status=KILLED, native=native).stderr) == [11], case
    stack = crash_in(program.parent)
    assert functions_of(stack)[:2] == ["recurse", "overflows"] and stack.tid != stack.pid


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(1)
def test_an_overflow_in_a_thread_that_makes_no_call(row: str, tmp_path: Path) -> None:
    for flags, case in ((WRAP, "later"), (f"{WRAP} -static", "earlier"), ("", "given")):
        check_overflow(row, link(row, tmp_path / case, f"-O1 -pthread {flags}", THREADS), case)


@pytest.mark.parametrize("flags", ["", "-static"])
def test_an_overflow_in_a_thread_of_musl(flags: str, tmp_path: Path) -> None:
    require("musl-gcc")
    options = f"-Wall -Wextra -Werror -DUNSPOOL_USE_UNWINDER=0 -I{INCLUDE} {WRAP} {flags}"
    output("musl-gcc", *options.split(), THREADS, "-o", tmp_path / "threads")
    check_overflow(NATIVE, tmp_path / "threads", "later", native=True)


@pytest.mark.parametrize("static", [False, True])
def test_an_overflow_in_a_std_thread_of_a_library(static: bool, tmp_path: Path) -> None:
    require_row(NATIVE, cxx=True)
    library = tmp_path / "library.cpp"
    library.write_text("""
        #include <thread>
        static volatile int zero;
        extern "C" int recurse() { volatile char bytes[200]; bytes[zero] = 0;
                                   return zero ? 0 : recurse() + bytes[zero]; }
        extern "C" void overflows() { recurse(); }
        extern "C" void work() { std::thread(overflows).join(); }
    """)
    sources = {
        "main.c": "void work(void);\n"
        'int main(void) { unspool_install_crash_handler_at("crash.core", 2); work(); }',
        "second.cpp": "",
    }
    if not static:
        library = link(NATIVE, tmp_path / "library.so", "-shared -fPIC -lstdc++", library)
    flags = f"{WRAP} -fvisibility=hidden -lstdc++ {'-static' if static else ''}"
    program = link(NATIVE, tmp_path / "main", flags, *write(tmp_path, sources), library)
    check_overflow(NATIVE, program, "", native=True)


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return link(NATIVE, tmp_path_factory.mktemp("wrapped") / "threads", f"-O2 {WRAP}", THREADS)


def test_the_stack_of_a_thread_that_has_ended_is_used_again(wrapped: Path) -> None:
    stacks = run(NATIVE, wrapped, "churn", native=True).stdout.split()
    brief, staying = set(stacks[:400]), set(stacks[400:])
    assert b"0" not in stacks and len(staying) == 8 and not brief & staying
    assert len(brief) < 30  # ten threads run at once, and the kernel forgets a joined one late


def test_the_thread_that_forks_keeps_its_stack(wrapped: Path) -> None:
    run(NATIVE, wrapped, "fork", native=True)


def test_the_threads_that_are_out_of_reach(tmp_path: Path) -> None:
    program = link(NATIVE, tmp_path / "threads", "-pthread", THREADS)
    run(NATIVE, program, "blocks", native=True)
    assert run(NATIVE, program, "later", status=KILLED, native=True).stderr == b""


def test_a_broken_log_does_not_cost_the_earlier_handler(tmp_path: Path) -> None:
    source = """
        #include <signal.h>
        #include <unistd.h>
        static void earlier(int number) { _exit(30 + number); }
        int *volatile bad;
        int main(void) {
            int ends[2];
            signal(SIGSEGV, earlier);
            if (pipe(ends) || close(ends[0])) return 1;
            return unspool_install_crash_handler(ends[1], ends[1]) || (*bad = 0);
        }
    """
    program = link(NATIVE, tmp_path / "broken", "", *write(tmp_path, {"broken.c": source}))
    run(NATIVE, program, status=41, native=True)


def test_by_default_pthread_create_is_the_program_s_affair(tmp_path: Path) -> None:
    source = """
        int pthread_create(void) { return 5; }
        int main(void) { return unspool_install_crash_handler(1, 2) + pthread_create(); }
    """
    program = link(NATIVE, tmp_path / "own", "", *write(tmp_path, {"own.c": source}))
    run(NATIVE, program, status=5, native=True)


USES_ALL = "return unspool_install_crash_handler(-1, 2) || unspool_print_addresses(1, 0, 0);"
FILES = {
    "main.c": "int one(void), two(void);\n"
    f"static int own(void) {{ {USES_ALL} }}\n"
    "int *volatile bad;\n"
    "int main(void) { return own() || one() || two() || (*bad = 0); }",
    "one.c": f"int one(void) {{ {USES_ALL} }}",
    "two.cpp": f'extern "C" int two() {{ {USES_ALL} }}',
}


def bss(program: Path) -> int:
    return int(output("size", program).splitlines()[1].split()[2])


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(1)
def test_c_and_cxx_from_gcc_and_clang_have_one_work_area(row: str, tmp_path: Path) -> None:
    main, one, two = write(tmp_path, FILES)
    units = []
    for clang in (False, True):
        for source in (one, two):
            units.append(tmp_path / f"{source.stem}{clang}.o")
            flags = "-O1 -fPIE -fno-exceptions -pedantic -c"
            output(*compiler(row, clang), *flags.split(), source, "-o", units[-1])
    (alone,) = write(tmp_path, {"alone.c": f"int main(void) {{ {USES_ALL} }}"})
    least = bss(link(row, tmp_path / "alone", "", alone))
    for pair in ((units[0], units[3]), (units[2], units[1])):
        program = link(row, tmp_path / "main", "", main, *pair)
        assert bss(program) < least + 100
        assert reported(run(row, program, status=KILLED).stderr) == [11]


@pytest.mark.parametrize(
    ("clang", "flags"),
    [(False, "-flto -Wl,--gc-sections"), (True, "-flto -fuse-ld=lld"), (False, "-fuse-ld=mold")],
)
def test_other_ways_to_link_it(clang: bool, flags: str, tmp_path: Path) -> None:
    require("ld.lld", "mold")
    sources, program = write(tmp_path, FILES), tmp_path / "main"
    sources[1].write_text(f"#define UNSPOOL_MAPPINGS (1 << 11)\n{sources[1].read_text()}")
    sources[0].write_text(f"#define UNSPOOL_MAPPINGS 200\n{sources[0].read_text()}")
    output(
        *compiler(NATIVE, clang), WRAP, "-fno-exceptions", *flags.split(), *sources, "-o", program
    )
    assert reported(run(NATIVE, program, status=KILLED, native=True).stderr) == [11]


def test_a_shared_library_has_its_own_handler_and_exports_nothing(tmp_path: Path) -> None:
    main, *others = write(tmp_path, FILES)
    library = link(NATIVE, tmp_path / "library.so", "-shared -fPIC", *others)
    assert "usp_" not in output("nm", "-D", library)
    program = link(NATIVE, tmp_path / "main", "", main, library)
    assert reported(run(NATIVE, program, status=KILLED, native=True).stderr) == [11, 11]


@pytest.mark.parametrize("row", LIBC_ROWS)
def test_its_numbers_are_those_of_the_toolchain(row: str, tmp_path: Path) -> None:
    calls = ["mprotect", "munmap", "ftruncate", "getdents64", "prlimit64", "prctl", "sigaltstack"]
    constants = """SA_RESTART SA_NODEFER SA_SIGINFO SA_ONSTACK SIGURG SIGBUS SIGSYS SIG_SETMASK
        SI_TKILL SEEK_END RLIMIT_NOFILE O_NONBLOCK O_CLOEXEC ENAMETOOLONG ENOSYS"""
    facts = [
        *(f"USP_{name.upper()} == SYS_{name}" for name in calls),
        *(f"(int)USP_{name} == (int){name}" for name in constants.split()),
        "USP_SIGPROCMASK == SYS_rt_sigprocmask",
        "1u << USP_SA_RESETHAND_BIT == SA_RESETHAND",
        "USP_UC_STACK * sizeof(long) == offsetof(ucontext_t, uc_stack)",
        "USP_O_REPLACE == (O_WRONLY | O_CREAT | O_TRUNC)",
        "USP_MAP_PRIVATE_ANONYMOUS == (MAP_PRIVATE | MAP_ANONYMOUS)",
        "USP_SIGSET_BYTES == _NSIG / 8",
        "USP_REGISTERS * sizeof(long) == sizeof(elf_gregset_t)",
        "offsetof(struct usp_siginfo, code) == offsetof(siginfo_t, si_code)",
        "offsetof(struct usp_signal_stack, size) == offsetof(stack_t, ss_size)",
    ]
    headers = ("errno.h", "fcntl.h", "sys/mman.h", "sys/procfs.h")
    headers += ("signal.h", "unistd.h", "sys/resource.h", "sys/syscall.h")
    source = "".join(f"#include <{name}>\n" for name in headers)
    source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    output(*compiler(row), "-D_GNU_SOURCE", "-fsyntax-only", *write(tmp_path, {"facts.c": source}))
