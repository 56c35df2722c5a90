"""Traces of programs that count their own calls."""

import re
from functools import cache

import pytest

from tests.support import ROWS, Program, binutil, build, output
from tests.support.linkers import with_linker
from tests.support.tracing import (
    build_counted,
    counted_arcs,
    own_functions,
    strip_counted,
    trace,
    traced_arcs,
    without_plugins,
)

pytestmark = pytest.mark.usefixtures("shared_cache")

# Where each function that follows a jump out of others must be, among the program's own.
LANDINGS = {
    "after_longjmp": ("main", "jumper"),
    "after_escape": ("main", "signals"),
    "after_catch": ("main", "catcher"),
    "in_child": ("main", "forker"),
    "worker": (),
}
VARIANTS = [
    ("ppc32", "-mbss-plt -Wl,--bss-plt"),
    ("ppc32", "-no-pie -fno-pie -Os"),
    ("riscv64", "-Os -msave-restore -no-pie -fno-pie"),
    ("x86_64", "-no-pie -fno-pie -fcf-protection -Wl,-z,ibtplt"),
]
# These have PLTs beside the lazy stubs, and glue that sets t9 on the way to the libraries' kind.
MIPS_VARIANTS = [
    pytest.param("mipsel", "-no-pie -fno-pie -mplt -mbranch-likely", marks=pytest.mark.test_all),
    pytest.param("mips16", "-no-pie -fno-pie -mplt -Os", marks=pytest.mark.test_all),
]


@pytest.fixture(scope="session")
def counted(tmp_path_factory):
    return cache(lambda row, flags="": build_counted(row, tmp_path_factory.mktemp(row), flags))


def check(tmp_path, program, *options, names=None):
    calls, out, err = trace(tmp_path, "--event", "calls", *options, "--", program, names=names)
    expected = counted_arcs(out)
    assert len(expected) > 40
    assert traced_arcs(calls) == expected
    own = own_functions()
    for *callers, callee in calls:
        if callee in LANDINGS:
            assert tuple(name for name in callers if name in own) == LANDINGS[callee]
    assert "jumps" not in err
    return calls


@pytest.mark.parametrize(("row", "flags"), [(row, "") for row in ROWS] + VARIANTS + MIPS_VARIANTS)
@pytest.mark.pitfall("call graphs")
def test_every_arc_has_the_count_that_the_program_made(row, flags, counted, tmp_path):
    program = counted(row, flags)
    if row == "ppc32":
        plt = Program(row, program.parent, "/calls").elf.get_section_by_name(".plt")
        assert (plt["sh_type"] == "SHT_NOBITS") == ("bss-plt" in flags)
    calls = check(tmp_path, program)
    assert not [path for path in calls if any(re.search("plt|glink", name) for name in path)]
    if row != "riscv32":
        binders = [path for path in calls if re.search("_dl_runtime_res|lazy binder", path[-1])]
        assert {"main", "workout", "in_library", "in_module"} <= {path[-2] for path in binders}


@pytest.mark.parametrize(
    ("row", "flags"), [(row, "") for row in ROWS] + VARIANTS[:1] + MIPS_VARIANTS
)
@pytest.mark.rows_take_turns(4)
def test_so_it_has_in_stripped_files(row, flags, counted, tmp_path):
    stripped, names = strip_counted(row, counted(row, flags))
    check(tmp_path, stripped, names=names)


@pytest.mark.pitfall("linker layouts")
@pytest.mark.parametrize("row", ["thumb", "ppc32", "ppc64"])
def test_mold_s_thunks_hand_their_calls_on(row, tmp_path):
    source = """
        int getpid(void);
        __attribute__((noipa)) int jumps(void) { return getpid(); }
        int main(void) { return jumps() - getpid(); }
    """
    program = build(row, tmp_path, source, f"-O2 {with_linker('mold', tmp_path)}")
    assert "getpid$thunk" in program.symbols
    calls = trace(tmp_path, "--event", "calls", "--", program.file).stacks
    assert {path[-2]: n for path, n in calls.items() if path[-1] == "getpid"} == {
        "jumps": 1,
        "main": 1,
    }


@pytest.mark.parametrize("row", ["thumb", "riscv32"])
def test_so_it_has_by_qemu_s_log(row, counted, tmp_path):
    check(tmp_path, counted(row, "-static"), "--qemu", without_plugins(row, tmp_path))


@pytest.mark.parametrize("row", ["mips", "mipsel", "mips16", "mips64el"])
@pytest.mark.test_all
def test_so_it_has_by_a_log_that_shows_no_bytes(row, counted, tmp_path):
    check(tmp_path, counted(row), "--qemu", without_plugins(row, tmp_path))


@pytest.mark.parametrize(
    ("flags", "is_stripped"),
    [
        ("", False),
        ("-fvisibility=hidden", True),  # else a stub has the only name that is left
        ("-no-pie -fno-pie -mplt", False),
        pytest.param("-no-pie -fno-pie -mplt", True, marks=pytest.mark.test_all),
        pytest.param("-static", False, marks=pytest.mark.test_all),
        pytest.param("-static", True, marks=pytest.mark.test_all),
    ],
)
def test_mips16_s_floating_point_stubs_hand_their_calls_on(flags, is_stripped, tmp_path):
    """They move arguments on the way to a function, or call it and then move its result."""
    source = """
        #include <math.h>
        #define APART __attribute__((noipa))
        volatile double sink;
        APART void takes(double n) { sink = n; }
        APART double gives(double n) { return n; }
        APART __attribute__((nomips16)) void wide_takes(float n) { takes(n); sink = 0; }
        APART __attribute__((nomips16)) double wide_gives(double n) { return gives(n) + 1; }
        void (*volatile taker)(double) = takes;
        double (*volatile giver)(double) = gives;
        APART void last(void) {}
        int main(void) {
            for (int n = 0; n < 3; n++) {
                takes(1), taker(1), wide_takes(1);
                sink = gives(1), sink = giver(1), sink = wide_gives(1), sink = cbrt(sink);
            }
            last();
            return 0;
        }
    """
    program = build("mips16", tmp_path, source, f"-O2 {flags} -lm")
    assert any(name.startswith("__fn_stub_") for name in program.symbols)
    own = {"main", "takes", "gives", "wide_takes", "wide_gives", "last", "cbrt"}
    names = {f".mips16.{name}": name for name in own}  # as the linker renames what is exported
    if is_stripped:
        names = {f"program+{at:#x}": name for name, at in program.symbols.items() if name in own}
        output(binutil("mips16", "strip"), program.file)
    calls, _, err = trace(tmp_path, "--event", "calls", "--", program.file, names=names)
    found = {path[path.index("main") + 1 :]: n for path, n in calls.items() if path[-1] in own}
    assert found == {
        (): 1,
        ("takes",): 6,
        ("gives",): 6,
        ("wide_takes",): 3,
        ("wide_takes", "takes"): 3,
        ("wide_gives",): 3,
        ("wide_gives", "gives"): 3,
        ("cbrt",): 3,
        ("last",): 1,
    }
    assert not [path for path in calls if "stub" in path[-1]]
    assert "jumps" not in err


@pytest.mark.parametrize("row", ["x86_64", "thumb", "ppc32"])
def test_the_log_of_processes_that_wait_in_one_function(row, tmp_path):
    """Whichever wakes, the next block is the same, and only its return tells whose it was."""
    source = """
        #include <sys/syscall.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #define APART __attribute__((noipa))
        int there[2], back[2];
        char ball;
        APART long pass(long call, int file) { return syscall(call, file, &ball, 1) - 1; }
        APART long serve(void) { return pass(SYS_write, there[1]) || pass(SYS_read, back[0]); }
        APART long answer(void) { return pass(SYS_read, there[0]) || pass(SYS_write, back[1]); }
        int main(void) {
            int failed = pipe(there) || pipe(back), is_parent = fork();
            for (int n = 0; n < 100; n++)
                failed |= is_parent ? serve() : answer();
            return failed || (is_parent && wait(0) < 0);
        }
    """
    program = build(row, tmp_path, source, "-O1 -static").file
    qemu = without_plugins(row, tmp_path)
    calls, _, err = trace(tmp_path, "--event", "calls", "--qemu", qemu, "--", program)
    found = {path[path.index("main") :]: n for path, n in calls.items() if path[-1] == "syscall"}
    assert found == {("main", player, "pass", "syscall"): 200 for player in ("serve", "answer")}
    assert "jumps" not in err


def test_the_log_gives_no_line_after_a_signal_to_a_child_that_has_ended(tmp_path):
    """On ARM it has ended in the routine that makes the parent's system calls too."""
    source = """
        #include <signal.h>
        #include <stdio.h>
        #include <sys/time.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #define APART __attribute__((noipa))
        volatile int ticks;
        APART void leaf(void) {}
        APART void on_tick(int number) { ticks++; }
        void (*volatile pointer)(void) = leaf;
        APART void jumper(void) { pointer(); }
        int main(void) {
            int calls = 0;
            if (!fork())
                _exit(0);
            wait(0);
            signal(SIGALRM, on_tick);
            for (int n = 0; n < 1000; n++) {
                setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 10 + n % 100}}, 0);
                for (; ticks <= n; calls++)
                    jumper();
            }
            printf("%d", calls);
        }
    """
    program = build("thumb", tmp_path, source, "-O2 -static").file
    qemu = without_plugins("thumb", tmp_path)
    calls, out, _ = trace(tmp_path, "--event", "calls", "--qemu", qemu, "--", program)
    assert not [path for path in calls if "_exit" in path and "on_tick" in path]
    assert sum(n for path, n in calls.items() if path[-1] == "on_tick") == 1000
    found = {path[path.index("main") :]: n for path, n in calls.items() if path[-1] == "leaf"}
    assert found == {("main", "jumper", "leaf"): int(out)}
