"""Finding a binary and its debug file, and never taking another for it."""

import lzma
import shutil
from pathlib import Path

import pytest

from tests.support import PerfData, Program, binutil, output, unspool
from tests.support.chain import chain, in_leaf, is_whole
from tests.support.placing import NAMES, by_build_id, moved, split_debug

_OTHER_CODE = "func extra; nop; endfunc extra"


@pytest.fixture
def program(tmp_path: Path) -> Program:
    return chain("x86_64", tmp_path, flags="-g")


def _end(program: Program, *options: object) -> str:
    return in_leaf(program).unwind("--sysroot", program.sysroot, *options)[0]["end"]


def _names(program: Program, *options: object) -> list[str | None]:
    (stack,) = in_leaf(program).unwind("--sysroot", program.sysroot, *options)
    assert is_whole(program, stack)
    return stack.functions


def test_without_a_sysroot_the_file_is_this_machines(program: Program) -> None:
    here = Program("x86_64", Path("/"), str(program.file))
    assert in_leaf(here).unwind()[0].functions == NAMES


@pytest.mark.pitfall("containers")
def test_with_a_sysroot_this_machines_file_needs_the_recorded_build_id(program: Program) -> None:
    recording = in_leaf(Program("x86_64", Path("/"), str(program.file)))
    assert recording.unwind("--sysroot", program.sysroot)[0].functions == NAMES
    recording.build_ids.clear()
    assert recording.unwind("--sysroot", program.sysroot)[0]["end"] == "missing-binary"


@pytest.mark.parametrize("target", ["/opt/real", "../../../../../opt/real", "/link/real"])
def test_symbolic_links_stay_inside_the_sysroot(target: str, program: Program) -> None:
    moved(program.file, program.sysroot / "opt/real")
    (program.sysroot / "link").symlink_to("/opt")
    program.file.symlink_to(target)
    assert _names(program) == NAMES


@pytest.mark.parametrize("loop", [False, True])
def test_a_link_out_of_the_sysroot_or_to_itself_finds_nothing(
    loop: bool, program: Program, tmp_path: Path
) -> None:
    outside = moved(program.file, tmp_path / "outside")
    program.file.symlink_to(program.path if loop else outside)
    assert _end(program) == "missing-binary"


def test_another_build_is_passed_over_for_a_later_sysroot(program: Program, tmp_path: Path) -> None:
    moved(program.file, tmp_path / "second/bin/program")
    other = chain("x86_64", tmp_path, _OTHER_CODE)
    recording = in_leaf(program)
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert (stack.functions, stack["end"]) == ([None], "binary-mismatch")
    err = unspool("report", recording.write(tmp_path), "--sysroot", program.sysroot).err
    assert program.build_id.hex() in err and other.build_id.hex() in err
    assert _names(program, "--sysroot", tmp_path / "second") == NAMES


def test_another_architecture_is_never_used(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path, flags="-Wl,--build-id=none")
    chain("aarch64", tmp_path, flags="-Wl,--build-id=none")
    assert _end(program) == "binary-mismatch"


def test_a_build_id_longer_than_perf_keeps(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path, flags=f"-Wl,--build-id=0x{'ab' * 32}")
    program.build_id = program.build_id[:20]
    assert _names(program) == NAMES


@pytest.mark.parametrize("owner", ["sysroot", "home"])
def test_perfs_build_id_cache(owner: str, program: Program, home: Path) -> None:
    cache = (program.sysroot if owner == "sysroot" else home) / ".debug"
    kept = f"bin/program/{program.build_id.hex()}"
    moved(program.file, cache / kept / "elf")
    (link := cache / by_build_id(program)).parent.mkdir(parents=True)
    link.symlink_to(f"../../{kept}")
    assert _names(program) == NAMES


def test_a_build_tree_stands_in_for_the_sysroot(program: Program, tmp_path: Path) -> None:
    moved(program.file, tmp_path / "tree/a/b/renamed")
    assert _names(program, "--debug-dir", tmp_path / "tree") == NAMES


def test_a_debug_file_does_not_stand_in_for_the_binary(program: Program, tmp_path: Path) -> None:
    split_debug(program, tmp_path / "tree/program")
    program.file.unlink()
    assert _end(program, "--debug-dir", tmp_path / "tree") == "missing-binary"


@pytest.mark.parametrize("place", ["sysroot/usr/lib/debug/{}.debug", "tree/{}.debug", "tree/a/b/c"])
def test_a_debug_file_by_build_id(place: str, program: Program, tmp_path: Path) -> None:
    (tmp_path / "tree").mkdir()
    debug = split_debug(program, tmp_path / "elsewhere")
    assert _names(program, "--debug-dir", tmp_path / "tree") == [None] * 3
    moved(debug, tmp_path / place.format(by_build_id(program)))
    assert _names(program, "--debug-dir", tmp_path / "tree") == NAMES


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("folder", ["bin", "bin/.debug", "usr/lib/debug/bin"])
def test_a_debug_link(folder: str, build_id: str, tmp_path: Path) -> None:
    flags = f"-g -Wl,--build-id={build_id}"
    program = chain("x86_64", tmp_path, flags=flags)
    debug = split_debug(program, program.sysroot / folder / "linked.dbg")
    output(binutil("x86_64", "objcopy"), f"--add-gnu-debuglink={debug}", program.file)
    assert _names(program) == NAMES
    split_debug(chain("x86_64", tmp_path / "other", _OTHER_CODE, flags), debug)
    assert _names(program) == [None] * 3


def test_with_no_build_id_a_file_of_the_same_name_needs_equal_code(tmp_path: Path) -> None:
    flags, tree = "-g -Wl,--build-id=none", tmp_path / "tree"
    program = chain("x86_64", tmp_path, flags=flags)
    unstripped = shutil.copy(program.file, tmp_path / "unstripped")
    output(binutil("x86_64", "strip"), program.file)
    chain("x86_64", tree / "a", _OTHER_CODE, flags)
    assert _names(program, "--debug-dir", tree) == [None] * 3
    moved(unstripped, tree / "b/deep/program")
    assert _names(program, "--debug-dir", tree) == NAMES


def test_symbols_in_gnu_debugdata(program: Program, tmp_path: Path) -> None:
    mini = split_debug(program, tmp_path / "mini")
    mini.write_bytes(lzma.compress(mini.read_bytes()))
    output(binutil("x86_64", "objcopy"), f"--add-section=.gnu_debugdata={mini}", program.file)
    assert _names(program) == NAMES


def _as_vdso(row: str, folder: Path, kernel: str) -> tuple[Program, PerfData]:
    library = chain(row, folder, flags="-shared")
    recording = PerfData(kernel)
    for mapping in library.mappings():
        recording.mmap("[vdso]", *mapping)
    recording.sample(library["leaf"], abi=library.elf.elfclass // 32)
    return library, recording


def test_the_vdso_from_the_option_or_perfs_cache(tmp_path: Path) -> None:
    vdso, recording = _as_vdso("x86_64", tmp_path, "x86_64")
    assert recording.unwind()[0].functions == [None]
    assert recording.unwind("--vdso", vdso.file)[0].functions == ["leaf"]
    recording.build_ids["[vdso]"] = bytes(range(20))
    assert recording.unwind("--vdso", vdso.file)[0].functions == [None]
    recording.build_ids["[vdso]"] = vdso.build_id
    moved(vdso.file, vdso.sysroot / ".debug" / by_build_id(vdso) / "vdso")
    assert recording.unwind("--sysroot", vdso.sysroot)[0].functions == ["leaf"]


def test_a_32_bit_vdso_is_not_held_to_the_build_id_of_the_64_bit_one(tmp_path: Path) -> None:
    vdso, recording = _as_vdso("i386", tmp_path, "x86_64")
    recording.build_ids["[vdso]"] = bytes(range(20))
    assert recording.unwind("--vdso", vdso.file)[0].functions == ["leaf"]
