"""Different bugs make different groups, and one bug makes one, in any build."""

import json
from collections import Counter

import pytest

from tests.support import build, deaths, faults, unspool
from tests.support.deaths import built_go, built_rust, died
from tests.support.tools import PYTHONS, require_python

_SCRIPT = """
import ctypes, faulthandler, os, sys
def reads_null(): ctypes.string_at(0)
def also_reads_null(): ctypes.string_at(0)
def gives_up(): os.abort()
if sys.argv[2] != "0":
    faulthandler.enable()
globals()[sys.argv[1]]()
"""
_BUGS = {
    "c": ("protector", "assertion", "recursion"),
    "c++": ("throws", "out_of_range"),
    "rust": ("unwraps", "indexes"),
    "go": ("nilMap", "nilPointer"),
    "python": ("reads_null", "also_reads_null", "gives_up"),
}


def _groups(cores):
    """Each as the set of its cores' bugs."""
    groups = map(json.loads, unspool("stack", "--group", "--json", *cores).out.splitlines())
    return {g["signature"]: Counter(s.rpartition(".")[2] for s in g["sources"]) for g in groups}


def _commands(folder, optimised):
    folder.mkdir()
    (folder / "bugs.py").write_text(_SCRIPT)
    native = deaths.built("x86_64", folder, flags="-O2" if optimised else "-O0").file
    go = built_go(folder, "-ldflags=-s -w" if optimised else "-gcflags=-N -l")
    return {
        "c": [native],
        "c++": [native],
        "rust": [built_rust(folder, "-O" if optimised else "-g")],
        "go": ["env", "GOTRACEBACK=crash", go],
        "python": [require_python(PYTHONS[optimised]), folder / "bugs.py"],
    }


@pytest.mark.parametrize("times", [1, pytest.param(3, marks=pytest.mark.test_all)])
def test_twelve_bugs_in_five_languages_make_twelve_groups(times, tmp_path):
    faults.require_native()
    cores = []
    for optimised in False, True:
        commands = _commands(tmp_path / f"build{optimised:d}", optimised)
        for language, bugs in _BUGS.items():
            for bug, turn in ((bug, turn) for bug in bugs for turn in range(times)):
                command = [*map(str, commands[language]), bug, str((turn + optimised) % 2)]
                cores.append(died(command, tmp_path, tmp_path / f"{len(cores)}.{bug}").core)
    groups = _groups(cores)
    expected = [{bug: 2 * times} for bugs in _BUGS.values() for bug in bugs]
    assert len(expected) == 12
    assert sorted(groups.values(), key=min) == sorted(expected, key=min), groups
    for core in cores:
        core.unlink()


def test_with_no_names_the_machinery_does_not_fill_the_signature(tmp_path):
    faults.require_native()
    program = deaths.built("x86_64", tmp_path, bare=True)
    bugs = "assertion", "thread_assertion", "protector", "fortified", "double_free", "gives_up"
    bugs += "throws_derived", "promises", "rethrows", "null_write", "handled_null"
    cores = [
        died([str(program.file), bug], tmp_path, tmp_path / f"{turn}.{bug}").core
        for bug in bugs
        for turn in range(2)
    ]
    assert sorted(_groups(cores).values(), key=min) == [{bug: 2} for bug in sorted(bugs)]


def test_a_programs_own_names_and_conditions_count(tmp_path):
    faults.require_native()
    names = "tcache_get", "rust_init", "bounds_chk"
    source = "#include <assert.h>\n#include <string.h>\n"
    source += "".join(f"int {name}(int *p) {{ return *p; }}\n" for name in names)
    source += "void checks(char c) { assert(c != 'x'); assert(c != 'y'); }\n"
    calls = "".join(f'if (!strcmp(words[1], "{name}")) {name}(0);' for name in names)
    source += f"int main(int count, char **words) {{ {calls} checks(*words[1]); }}"
    program, bugs = build("x86_64", tmp_path, source, "-O0"), (*names, "x", "y")
    cores = [faults.kernel_core(program, bug, tmp_path / f"dump.{bug}").core for bug in bugs]
    assert set(_groups(cores)) == {
        *(f"SIGSEGV in {name} < main (null-pointer)" for name in names),
        *(f"SIGABRT in checks < main (assertion c != '{letter}')" for letter in "xy"),
    }


def test_a_namespace_in_cxx_is_not_taken_for_rusts_library(tmp_path):
    faults.require_native()
    source = """namespace core { struct Cell { int n; int get() const { return n; } }; }
        int main() { return static_cast<core::Cell *>(nullptr)->get(); }"""
    program = build("x86_64", tmp_path, source, "-O0 -w", name="cell.cpp")
    (signature,) = _groups([faults.kernel_core(program, "", tmp_path / "dump").core])
    assert signature == "SIGSEGV in core::Cell::get() const < main (null-pointer)"
