"""Inlined C++ functions for which GCC states no mangled name."""

import random
from pathlib import Path

import pycxxfilt
import pytest

from tests.support import LIBC_ROWS, PerfData, Program, build
from unspool.modules.locate import Locator

_SOURCE = """
volatile unsigned long s;
typedef unsigned short Port;
namespace net { struct Packet { int size; }; enum Kind { SMALL }; }
namespace {
struct Parser {
    HOW void run() { s = 1; }
    HOW void run(const char *const *words, Port port, long long n) const { s = **words + port + n; }
};
struct Writer { HOW void run() { s = 3; } HOW ~Writer() { s = 4; } };
template <class T> struct Box { HOW void put(const T &a, T &&b) { s = a.size + b.size; } };
}
namespace net { HOW static void send(Kind kind, void (*done)(int)) { s = kind + (long)done; } }
HOW static void set(int n) { s = n; }
HOW static void set(double *n) { s = (long)n; }
__attribute__((noipa)) void work(int n) {
    auto first = [&]() HOW { s = n; };
    auto second = [&]() HOW { s = n + 6; };
    struct Local { HOW void run() { s = 7; } };
    first(); second(); Local().run();
}
int main(int count, char **words) {
    Parser().run(); Parser().run(words, count, count); Writer().run();
    Box<net::Packet>().put({count}, {2});
    net::send(net::SMALL, work); set(count); set((double *)words); work(count);
    [&](int n) HOW { s = n + 8; }(count);
}
"""
_ALWAYS = "-O1 -g -DHOW=__attribute__((always_inline)) -Wno-attributes"


def _code(program: Program) -> range:
    text = program.elf.get_section_by_name(".text")
    return range(text["sh_addr"], text["sh_addr"] + text["sh_size"])


def _frames(program: Program) -> set[tuple[str, str]]:
    """The function and kind of each frame at any address of the program."""
    recording = PerfData.of(program)
    for address in _code(program)[:: 1 if program.row in ("x86_64", "i386") else 2]:
        recording.sample(program.bias + address)
    stacks = recording.unwind("--sysroot", program.sysroot)
    return {(frame["function"], frame["kind"]) for stack in stacks for frame in stack["frames"]}


def _inlined(program: Program) -> set[str]:
    return {name for name, kind in _frames(program) if kind == "inline"}


@pytest.fixture(scope="module")
def demangled(tmp_path_factory: pytest.TempPathFactory) -> set[str]:
    """What the same functions are called when each has a symbol."""
    folder = tmp_path_factory.mktemp("apart")
    program = build("x86_64", folder, _SOURCE, "-O0 -DHOW=", name="program.cpp")
    names = {pycxxfilt.demangle(symbol) for symbol in program.symbols if symbol.startswith("_Z")}
    assert len(names) == 13
    return names - {"work(int)"}


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(2)
def test_they_have_the_names_that_their_symbols_would(
    row: str, demangled: set[str], tmp_path: Path
) -> None:
    assert _inlined(build(row, tmp_path, _SOURCE, _ALWAYS, name="program.cpp")) == demangled


@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf64", "-gz", "-flto", "-gsplit-dwarf"])
def test_in_each_form_of_dwarf(flags: str, demangled: set[str], tmp_path: Path) -> None:
    program = build("x86_64", tmp_path, _SOURCE, f"{_ALWAYS} {flags}", name="program.cpp")
    assert _inlined(program) == demangled


def test_no_signature_is_made_up_where_dwarf_has_none(tmp_path: Path) -> None:
    program = build("x86_64", tmp_path, _SOURCE, f"{_ALWAYS} -g1", name="program.cpp")
    assert _inlined(program) == {"run", "~Writer", "put", "send", "set", "operator()"}


def test_a_method_of_a_class_in_a_type_unit_keeps_its_parameters(tmp_path: Path) -> None:
    flags = f"{_ALWAYS} -fdebug-types-section"
    found = _inlined(build("x86_64", tmp_path, _SOURCE, flags, name="program.cpp"))
    assert any(
        name.endswith("run(char const* const*, unsigned short, long long) const") for name in found
    )


def test_a_function_that_is_also_compiled_on_its_own_has_one_name(tmp_path: Path) -> None:
    source = """
        volatile long s;
        template <class T>
        __attribute__((always_inline)) static inline T twice(T n) { return s * n; }
        long (*volatile kept)(long) = twice<long>;
        int main(int count, char **) { return twice<long>(count) > 5; }
    """
    frames = _frames(build("x86_64", tmp_path, source, "-O1 -g", name="program.cpp"))
    found = {frame for frame in frames if "twice" in str(frame)}
    assert found == {("long twice<long>(long)", "call"), ("long twice<long>(long)", "inline")}


def test_damaged_entries_cost_no_more_than_inline_frames(tmp_path: Path) -> None:
    program = build("x86_64", tmp_path, _SOURCE, f"{_ALWAYS} -gsplit-dwarf", name="program.cpp")
    (unit,) = tmp_path.rglob("*.dwo")
    whole, places = unit.read_bytes(), range(program.symbols["main"], _code(program).stop, 7)
    unit.unlink()
    chance, named = random.Random(1), 0
    for _ in range(15):
        damaged = bytearray(whole)
        for _ in range(8):
            damaged[chance.randrange(64, len(whole))] = chance.randrange(256)
        (tmp_path / unit.name).write_bytes(damaged)
        binary = Locator(debug_dirs=[tmp_path]).open(program.file)
        found = [binary.names.sources_at(address) for address in places]
        assert all(sources[-1].function is None for sources in found) and found[0][0].line
        named += any(len(sources) > 1 for sources in found)
    assert named
