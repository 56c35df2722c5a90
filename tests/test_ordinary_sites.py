"""The compiled way to settle a site, against the general one, at each address of real code."""

import os
import random
from collections import Counter
from pathlib import Path

import pytest

from tests.support import library, output, require
from tests.support.tools import LIBC_ROWS, binutil
from unspool.binary.elf import ElfFile
from unspool.frames import Kind, Method
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import Locator
from unspool.modules.module import Module
from unspool.rule import Place
from unspool.rules.candidates import DEFAULT_METHODS
from unspool.table.serial import rule_from_bytes
from unspool.walk.site import Site
from unspool.walk.stretches import Stretches

_WINDOWS = int(os.environ.get("SITE_WINDOWS", 12))  # of a file, besides those at special code
_WINDOW = 384  # bytes
_SPECIAL = "clone", "setcontext", "makecontext", "__libc_start_main", "__libc_sigaction", "_start"


def _opened(path):
    elf = ElfFile.from_bytes(str(path), Path(path).read_bytes())
    return AnalysedBinary(elf, elf.arch)


def _places(binary, names):
    """Shuffled, as a stretch must hold whichever of its places it was marked off for."""
    chance, isa = random.Random(1), binary.arch.isa
    text = binary.elf.section(".text")
    starts = [binary.symbols.start_of(name) for name in names] + [binary.entry_point]
    starts += [section.address for section in binary.plt.sections]
    starts += [text.address + chance.randrange(text.size) for _ in range(_WINDOWS)]
    modes = (False, True, None) if isa.thumb_flag else (None,)
    places = [
        Place(address, interrupted, thumb)
        for start in filter(None, starts)
        for address in range((start & -4) - 32, start + _WINDOW, isa.alignment)
        if binary.is_code(address - 1) and binary.is_code(address)
        for interrupted in (True, False)
        for thumb in modes
    ]
    chance.shuffle(places)
    return places


def _compare(path, methods=DEFAULT_METHODS, names=_SPECIAL):
    """Counts the first Rules that the compiled way gave, by their method."""
    binary, counts, named = _opened(path), Counter(), {}
    module = Module(str(path), None, binary.arch, Locator.__new__(Locator)).given(binary)
    stretches = Stretches(binary, methods)
    for place in _places(binary, names):
        if not (settled := stretches.settle(place)):
            continue
        stretch, function, called, rule = settled
        segment = binary.segment_at(place.address)
        offset = place.address - segment.address + segment.offset
        site = Site(methods, binary.arch, module, offset, place.interrupted, place.thumb)
        assert (site.place_to_name(False), site.kind(False)) == (place, Kind.CALL), place
        assert (site.function(), site.called()) == (function, called), place
        name = binary.names.function_at(place)
        assert named.setdefault((stretch.start, stretch.end, function), name) == name, place
        assert stretch.is_go or binary.names.function_of(stretch.symbol, function) == name, place
        if rule:
            assert rule_from_bytes(rule) == next(site.rules()), place
            counts[rule_from_bytes(rule).method] += 1
    return counts


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(3)
def test_both_ways_agree_in_the_c_library_and_the_loader(row):
    libc = library(row, "libc.so.6")
    assert _compare(libc).total() > 300
    loader = next(name for name in _opened(libc).needed_libraries if name.startswith("ld"))
    assert _compare(library(row, loader)).total() > 300


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(2)
def test_both_ways_agree_with_no_tables(row, tmp_path):
    sections = (f"-R{name}" for name in (".eh_frame", ".eh_frame_hdr", ".debug_frame"))
    output(binutil(row, "objcopy"), *sections, library(row, "libc.so.6"), tmp_path / "bare")
    assert _compare(tmp_path / "bare")[Method.CODE] > 300


@pytest.mark.parametrize("methods", ["cfi", "code", "code cfi", "exidx cfi scan", "scan cfi"])
def test_both_ways_agree_by_chosen_methods(methods):
    chosen = tuple(map(Method, methods.split()))
    counts = _compare(library("aarch64", "libc.so.6"), chosen)
    assert set(counts) == {next(m for m in chosen if m is not Method.EXIDX)} - {Method.SCAN}


def test_both_ways_agree_in_go():
    require("go")
    names = [f"runtime.{name}.abi0" for name in ("goexit", "systemstack", "clone", "morestack")]
    program = Path(output("go", "env", "GOROOT").strip(), "bin/gofmt")
    assert _compare(program, names=names)[Method.CFI] > 300
