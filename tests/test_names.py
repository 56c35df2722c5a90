"""What functions are called."""

import re
import string
import sys
from pathlib import Path

import pytest

from tests.support import (
    LIBC_ROWS,
    PerfData,
    Program,
    assemble,
    binutil,
    build,
    output,
    require,
    unspool,
)

_CXX = """
#include <map>
#include <string>
namespace shop {
template <class T> struct Cart {
    T operator()(const T &item, int count) const { return item + item[count]; }
    ~Cart() {}
};
}
namespace { int hidden(std::map<int, char> &map, void (*)(long)) { return map[1]; } }
int main() { std::map<int, char> map; shop::Cart<std::string>()("a", 0); return hidden(map, 0); }
"""
SYMBOLS = {
    "plain": "plain",
    "parse.cold": "parse",
    "parse.constprop.0.isra.0": "parse",
    "parse.part.3.cold": "parse",
    "parse.lto_priv.0": "parse",
    "parse.llvm.1234567": "parse",
    "nested.12": "nested",
    "main.coldstart": "main.coldstart",
    "net/http.Get": "net/http.Get",
    "memcpy@GLIBC_2.2.5": "memcpy",
    "_ZN4shop3addEi.cold": "shop::add(int)",
    "_ZGVbN2v_sin": "_ZGVbN2v_sin",
    "_Znot_mangled": "_Znot_mangled",
    "_Run": "_Run",
    "_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
    "_ZN3std2rt10lang_start28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE.llvm.42": (
        "std::rt::lang_start::{{closure}}"
    ),
    "_ZN42_$LT$$RF$T$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE": (
        "<&T as core::fmt::Debug>::fmt"
    ),
    "_RNvNtCs1234_7mycrate3foo3bar": "mycrate::foo::bar",
    "_RINvNtC3std3mem8align_ofdE": "std::mem::align_of::<f64>",
}


def _names(program: Program, addresses: list[int]) -> list[str | None]:
    recording = PerfData.of(program)
    for address in addresses:
        recording.sample(address)
    stacks = recording.unwind("--sysroot", program.sysroot, "--no-inline")
    return [stack.functions[0] for stack in stacks]


def test_suffixes_go_and_rust_is_demangled(tmp_path: Path) -> None:
    source = "".join(f'"{s}": nop; .type "{s}", %function; .size "{s}", 1\n' for s in SYMBOLS)
    program = assemble("x86_64", tmp_path, source, name="program.s")
    assert _names(program, [program[symbol] for symbol in SYMBOLS]) == list(SYMBOLS.values())


def test_an_offset_in_a_cold_part_is_shown_with_that_part(tmp_path: Path) -> None:
    source = "func main.cold; nop; nop; endfunc main.cold; func main; nop; nop; endfunc main"
    program = assemble("x86_64", tmp_path, source)
    recording = PerfData.of(program)
    for name in "main.cold", "main":
        recording.sample(program[name] + 1)
    for _ in "cold cache", "warm cache":
        out = unspool("script", "-", "--sysroot", program.sysroot, stdin=recording.as_file()).out
        assert re.findall(r"main\S*", out) == ["main.cold+0x1", "main+0x1"]
    cold, hot = (stack["frames"][0] for stack in recording.unwind("--sysroot", program.sysroot))
    assert (cold["function"], cold["function_suffix"], cold["function_offset"]) == (
        "main",
        ".cold",
        1,
    )
    assert "function_suffix" not in hot


def _base_36(number: int) -> str:
    digit = (string.digits + string.ascii_uppercase)[number % 36]
    return _base_36(number // 36) + digit if number >= 36 else digit


def _cxx_tower(levels: int) -> str:
    """fall(Pair<int, int>, and then a Pair of two of the parameter before, and so on)."""
    pairs = (f"S_IS{_base_36(n)}_S{_base_36(n)}_E" for n in range(levels))
    return "_Z4fall4PairIiiE" + "".join(pairs)


def _rust_tower(levels: int) -> str:
    """a::f::<(u8, u8), and then a tuple of two of the argument before, and so on>."""
    digits, name, last = string.digits + string.ascii_letters, "INvC1a1fThhE", len("INvC1a1f")
    for _ in range(levels):
        back = f"B{digits[(last - 1) // 62].strip('0')}{digits[(last - 1) % 62]}_"
        name, last = f"{name}T{back}{back}E", len(name)
    return f"_R{name}E"


# As many references as would explode, but side by side.
_MANY = "_Z4many1z" + "".join(f"1{c}S{_base_36(n)}_" for n, c in enumerate(string.ascii_lowercase))
_MANY_DEMANGLED = f"many(z, {', '.join(f'{c}, {c}' for c in string.ascii_lowercase)})"
_WITHOUT_FORK = """
import os
def fork(): raise BlockingIOError
os.fork = fork
from unspool.cli import run
run()
"""


def test_a_name_that_stayed_mangled_for_want_of_a_fork_is_not_kept(tmp_path: Path) -> None:
    """One that only repeats a few types many times needs none."""
    repeats = "_Z7repeats1a1b1c1d" + "S_S0_S1_S2_" * 20
    source = "".join(f"func {symbol}; nop; endfunc {symbol}\n" for symbol in (_MANY, repeats))
    recording = PerfData.of(program := assemble("x86_64", tmp_path, source))
    recording.sample(program[_MANY])
    recording.sample(program[repeats])
    (path := tmp_path / "perf.data").write_bytes(recording.as_file())
    arguments = "script", path, "--sysroot", program.sysroot
    without_fork = output(sys.executable, "-c", _WITHOUT_FORK, *arguments)
    assert _MANY in without_fork and f"repeats({', '.join('abcd' * 21)})" in without_fork
    assert _MANY_DEMANGLED in unspool(*arguments).out


def test_a_name_that_would_explode_stays_mangled(tmp_path: Path) -> None:
    pair, two = "Pair<int, int>", "(u8, u8)"
    names = {
        _cxx_tower(1): f"fall({pair}, Pair<{pair}, {pair}>)",
        _rust_tower(1): f"a::f::<{two}, ({two}, {two})>",
        _MANY: _MANY_DEMANGLED,
    }
    huge = _cxx_tower(14), _cxx_tower(60), _rust_tower(14), _rust_tower(60), f"_Z1f{'PK' * 32765}i"
    names |= {symbol: symbol for symbol in huge}
    program = assemble("x86_64", tmp_path, "".join(f"func {s}; nop; endfunc {s}\n" for s in names))
    assert _names(program, [program[symbol] for symbol in names]) == list(names.values())


def test_cxx_names_are_those_of_cxxfilt(tmp_path: Path) -> None:
    require("c++filt")
    program = build("x86_64", tmp_path, _CXX, "-O0", name="program.cpp")
    listing = output(binutil("x86_64", "nm"), program.file).splitlines()
    symbols = [line[19:] for line in listing if line[17:21] in ("t _Z", "T _Z", "W _Z")]
    # Demanglers spell the function around a local class with or without its return type.
    symbols = [symbol for symbol in symbols if not symbol.startswith("_ZZ")]
    theirs = output("c++filt", *symbols).splitlines()
    ours = _names(program, [program[symbol] for symbol in symbols])
    assert "shop::Cart" in "".join(theirs) and len(theirs) > 50
    assert [name.replace(" ", "") for name in ours] == [name.replace(" ", "") for name in theirs]


def test_aliases_labels_and_gaps(tmp_path: Path) -> None:
    source = """
        func __libc_read; func read; nop; inside: nop; endfunc read; endfunc __libc_read
        .Lgap: nop
        unsized: nop; nop
    """
    program = assemble("x86_64", tmp_path, source)
    found = _names(program, [program["read"] + n for n in range(5)])
    assert found == ["read", "read", None, "unsized", "unsized"]


@pytest.mark.parametrize("row", LIBC_ROWS)
def test_a_stripped_library_has_its_exported_names(row: str, tmp_path: Path) -> None:
    source = "static int hidden(int n) { return n + 1; } int shown(int n) { return hidden(n); }"
    program = build(row, tmp_path, source, "-O0 -shared -fPIC")
    places = [program["shown"], program["shown"] + 4, program["hidden"] + 4]
    assert _names(program, places) == ["shown", "shown", "hidden"]
    output(binutil(row, "strip"), program.file)
    assert _names(program, places) == ["shown", "shown", None]
