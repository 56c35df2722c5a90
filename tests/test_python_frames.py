"""Python frames in cores. faulthandler, run just before the crash, says what they must be."""

import re
import shutil
from itertools import groupby
from pathlib import Path

import pytest

from benchmarks.referee.recording.toolchain import TARGETS
from fuzz.targets import python as fuzz_target
from tests.support import Stack, unspool
from tests.support.faults import parsed, require_native, stack
from tests.support.pythons import (
    FOREIGN_PYTHONS,
    LOOP,
    RELEASES,
    STACKS,
    Dumped,
    ForeignPython,
    calls_in,
    dumped,
    python_core,
    shown_threads,
)
from tests.support.tools import PYTHONS, output, require_python, require_row

pytestmark = pytest.mark.usefixtures("shared_cache")

_LAST_WORDS = "import faulthandler, os\ndef die(): faulthandler.dump_traceback(), os.abort()\n"


def _threads(core: Path, *options: object) -> list[Stack]:
    """With no lines for the native frames, which would index the interpreter's DWARF."""
    return stack(core, "--no-inline", *options)


def _names(thread: Stack) -> list[str]:
    return [call.function for call in calls_in(thread)]


def _native(thread: Stack) -> list[dict[str, object]]:
    return [frame for frame in thread["frames"] if frame["kind"] != "python"]


def _evaluations(thread: Stack) -> list[list[str]]:
    """The Python functions in each run of them, which must lie just inside the evaluation loop."""
    runs = [list(run) for _, run in groupby(thread["frames"], lambda f: f["kind"] == "python")]
    assert runs[0][0]["kind"] != "python" and len(runs) % 2
    for python, (runner, *_) in zip(runs[1::2], runs[2::2], strict=True):
        assert runner["function"] in (LOOP, None) and runner["kind"] == "call"  # None: a cold part
        assert {(f["address"], f["method"]) for f in python} == {
            (runner["address"], runner["method"])
        }
    return [[frame["function"] for frame in run] for run in runs[1::2]]


def _assert_as_listed(threads: list[Stack], crash: Dumped) -> None:
    assert len(crash.threads) == 10 and shown_threads(threads) == crash.threads
    assert {(thread["end"], thread.get("python_end")) for thread in threads} == {
        ("outermost", None)
    }
    evaluations = list(map(_evaluations, threads))
    assert evaluations[0] == [["last_words", "main", "<module>"]]
    assert [["park", "key"], ["in_callback"]] in evaluations


@pytest.mark.parametrize("version", RELEASES)
def test_every_thread_of_a_core(version: str, tmp_path: Path) -> None:
    crash = python_core(version, STACKS, tmp_path)
    _assert_as_listed(_threads(crash.core), crash)

    shown = unspool("stack", crash.core, "--no-inline")
    twins = [part for part in shown.out.split("\n\n") if "_twin" in part]
    assert [part.split()[0] for part in twins] == ["Thread", "Thread"]
    assert f" first_twin {STACKS}:" in shown.out and "this frame repeats 60 more times" in shown.out
    assert " far \\x1b[31m\\xffé.py:5002 [python]\n" in shown.out and shown.err == ""


@pytest.mark.test_all
@pytest.mark.parametrize("python", FOREIGN_PYTHONS, ids=str)
def test_debians_under_qemu(python: ForeignPython, tmp_path: Path) -> None:
    require_row(python.row)
    python.fetch()
    qemu = TARGETS[python.row].qemu, "-L", python.root
    crash = dumped([*qemu, python.program, "-I", "-S", STACKS], tmp_path)
    _assert_as_listed(
        _threads(crash.core, "--sysroot", python.root, "--exe", python.program), crash
    )


@pytest.mark.test_all
@pytest.mark.parametrize("version", RELEASES)
def test_a_forked_child(version: str, tmp_path: Path) -> None:
    crash = python_core(version, STACKS, tmp_path, "fork")
    _assert_as_listed(_threads(crash.core), crash)


@pytest.mark.parametrize("version", RELEASES)
def test_a_subinterpreter_that_another_thread_made(version: str, tmp_path: Path) -> None:
    script = """
import _thread, time
try: import _interpreters as interpreters
except ImportError: import _xxsubinterpreters as interpreters
def outside(): interpreters.run_string(made, "import os\\ndef inside(): os.abort()\\ninside()")
made = interpreters.create()
_thread.start_new_thread(outside, ()), time.sleep(600)
"""
    crashed, main = _threads(python_core(version, script, tmp_path).core)
    assert _evaluations(crashed) == [["inside", "<module>"], ["outside"]]
    assert _evaluations(main) == [["<module>"]]


def test_the_interpreters_own_frame_around_an_init(tmp_path: Path) -> None:
    """Tracebacks leave it out. faulthandler lists it, and in some releases stops there."""
    script = """
import os, traceback
class Made:
    def __init__(self, dies):
        if dies: traceback.print_stack(), os.abort()
def make():
    for n in range(100): Made(n == 99)  # often enough for the call to be specialised
make()
"""
    crash = python_core(PYTHONS[-1], script, tmp_path)
    listed = re.findall(r"line (\d+), in (.*)", crash.stderr)[::-1]
    (thread,) = _threads(crash.core)
    assert [(str(call.line), call.function) for call in calls_in(thread)] == listed != []


_DAMAGING = """
import ctypes, os, sys
def put(address, value): ctypes.c_size_t.from_address(address).value = value
def word(address): return ctypes.c_size_t.from_address(address).value
def frame(depth): return word(id(sys._getframe(depth + 1)) + 24)
def link():
    own, callers = frame(1), frame(2)
    return next(at for at in range(8, 128, 8) if word(own + at) == callers)
def inner():
    previous = frame(1) + link()
    where, what = {
        "none": (id(spare) + 8, id(bytes)),
        "loop": (previous, frame(0)),
        "wild": (previous, 0x10),
        "cut": (previous, 0),
        "code": (id(outer.__code__) + 8, id(bytes)),
        "name": (id(outer.__code__.co_name) + 8, 0x10),
    }[sys.argv[1]]
    ctypes.c_size_t.from_address(where).value = what; os.abort()
def middle(): inner()
def outer(): middle()
spare = object()
outer()
"""
_REASONS = {
    "loop": "bad-frame",
    "wild": "unreadable-memory",
    "cut": "bad-frame",
    "code": "bad-frame",
    "name": "unreadable-memory",
}


@pytest.mark.parametrize("version", RELEASES)
def test_a_damaged_heap_costs_no_native_frame(version: str, tmp_path: Path) -> None:
    cores = [
        python_core(version, _DAMAGING, tmp_path / how, how).core for how in ("none", *_REASONS)
    ]
    sound, *damaged = _threads(*cores)
    assert _names(sound) == ["inner", "middle", "outer", "<module>"] and "python_end" not in sound
    assert [thread["python_end"] for thread in damaged] == list(_REASONS.values())
    for thread in damaged:
        assert _evaluations(thread) == [["inner", "middle"]] and thread["end"] == "outermost"
        places = [[frame["module_address"] for frame in _native(each)] for each in (thread, sound)]
        assert places[0] == places[1]
    assert "[Python frames end: bad-frame]\n" in unspool("stack", "--no-inline", cores[1]).out


@pytest.mark.test_all
@pytest.mark.parametrize("version", PYTHONS)
def test_recursion_past_the_limit(version: str, tmp_path: Path) -> None:
    script = """
import os, sys
def down(depth): down(depth - 1) if depth else os.abort()
sys.setrecursionlimit(200_000), down(150_000)
"""
    (thread,) = _threads(python_core(version, script, tmp_path).core)
    assert _evaluations(thread) == [["down"] * 100_000]
    assert (thread["end"], thread["python_end"]) == ("outermost", "too-deep")


@pytest.mark.parametrize("version", RELEASES)
def test_a_native_walk_that_ends_early(version: str, tmp_path: Path) -> None:
    """In a library that is gone, and so before any frame of the interpreter."""
    (tmp_path / "gone.c").write_text("void crash(void) { *(volatile int *)0 = 0; }")
    output("gcc", "-shared", "-fPIC", "-o", tmp_path / "gone.so", tmp_path / "gone.c")
    script = "import ctypes, faulthandler\ncrash = ctypes.PyDLL('./gone.so').crash\n"
    script += "def key(_): faulthandler.dump_traceback(), crash()\nsorted([1], key=key)"
    crash = python_core(version, script, tmp_path)
    (tmp_path / "gone.so").unlink()
    (thread,) = _threads(crash.core, "--methods", "cfi")
    assert thread["end"] == "missing-binary" and "python_end" not in thread
    assert thread.column("kind") == ["call", "python", "python"]
    assert shown_threads([thread]) == crash.threads


def test_under_a_handler_on_another_stack(tmp_path: Path) -> None:
    """faulthandler's own, as `-X faulthandler` installs it."""
    script = "import ctypes, faulthandler\nfaulthandler.enable()\nctypes.string_at(0)"
    crash = python_core(PYTHONS[-1], script, tmp_path)
    (thread,) = _threads(crash.core)
    assert _evaluations(thread) == [["string_at", "<module>"]]
    assert shown_threads([thread]) == crash.threads


@pytest.mark.test_all
def test_in_a_program_that_embeds_the_library(tmp_path: Path) -> None:
    """It has copies of the type objects that it names, which the library then uses too."""
    where = "import sysconfig as s; print(s.get_path('include'), s.get_config_var('LIBDIR'))"
    headers, libraries = output(require_python("3.12"), "-c", where).split()
    (tmp_path / "host.c").write_text("""
#include <Python.h>
int main(int count, char **words) {
    Py_Initialize();
    return PyUnicode_CheckExact(Py_None) + PyCode_Check(Py_None) + PyRun_SimpleString(words[1]);
}""")
    link = f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lpython3.12"
    output("gcc", "-no-pie", "-fno-pie", "-I", headers, "host.c", "-o", "host", *link, cwd=tmp_path)
    home = f"PYTHONHOME={Path(libraries).parent}"
    crash = dumped(["env", home, "./host", f"{_LAST_WORDS}die()"], tmp_path)
    assert shown_threads(_threads(crash.core)) == crash.threads != []


def test_a_program_of_another_name_and_then_none(tmp_path: Path) -> None:
    """From 3.13 on, the core's own data says where the frames are."""
    require_native()
    original = Path(require_python(PYTHONS[-1])).resolve()
    if b"libpython" in output("readelf", "-d", original).encode():
        pytest.skip("needs a Python 3.14 that is linked statically")
    program = tmp_path / "server"
    output("strip", "-o", program, original)
    script = f"{_LAST_WORDS}import math\ndie()"
    command = "env", f"PYTHONHOME={original.parents[1]}", program, "-S", "-c", script
    crash = dumped(command, tmp_path)
    assert shown_threads(_threads(crash.core)) == crash.threads != []
    program.unlink()
    assert shown_threads(_threads(crash.core)) == crash.threads


@pytest.mark.test_all
def test_an_older_release_gets_one_warning(tmp_path: Path) -> None:
    crash = python_core("3.10", STACKS, tmp_path)
    again = shutil.copy(crash.core, tmp_path / "again")
    out, err = unspool("stack", "--json", "--no-inline", crash.core, again)
    assert err.count("\n") == 1 and "Python frames are shown for 3.11 to 3.14" in err
    assert len(parsed(out)) == 20 and shown_threads(parsed(out)) == []


def test_the_fuzz_target_reaches_the_names(tmp_path: Path) -> None:
    seeds = list(fuzz_target.seeds(tmp_path))
    assert seeds
    for seed in seeds:
        (thread,) = fuzz_target.stacks(seed, tmp_path)
        python = [(f.function, f.line) for f in thread.frames if f.kind == "python"]
        assert (python, thread.python_end) == ([("inner", 11), ("öuter", 21)], None)
