"""Programs as OpenWrt builds them: with -Os -mips16 against musl, and with no section headers."""

import shutil
from pathlib import Path

import pytest

from benchmarks.referee.elf import Elf
from tests.support import Program, Stack, faults, unspool
from tests.support import chain as chains
from tests.support.board import booted
from tests.support.faults import CHAINS, OWN, chain, parsed, stack
from tests.support.musl import MUSLS, Musl
from tests.support.placing import sstrip

_CHAINS = CHAINS | {
    "sort": ["level_8", "compare", "sorts", "main"],
    "abort": ["gives_up", "main"],
}


def _names(thread: Stack, files: dict[str, Elf]) -> list[str | None]:
    """By the symbols that the files had before they were stripped."""
    names: list[str | None] = []
    interrupted = True
    for frame in (each for each in thread["frames"] if each["kind"] in ("call", "signal")):
        if frame["kind"] == "signal":
            names.append("<signal>")
        elif frame["module"] in files:
            address = int(frame["module_address"], 16) - (not interrupted)
            before = (f for f in files[frame["module"]].functions() if f.address <= address)
            names.append(max(before, key=lambda function: function.address).name)
        interrupted = frame["kind"] == "signal"
    return names


def _stripped(program: Program) -> dict[str, Elf]:
    """Each file as it was, by its path."""
    files = {}
    for file in program.sysroot.glob("*/*"):
        files[f"/{file.relative_to(program.sysroot)}"] = Elf(file.read_bytes())
    for path in files:
        sstrip(program.sysroot / path[1:], zeros_too=True)
    return files


def _check(program: Program, files: dict[str, Elf], cores: dict[str, str]) -> None:
    """`cores` has the program's argument for each."""
    out, err = unspool("stack", "--json", "--sysroot", program.sysroot, *cores)
    found: dict[str, list[list[str | None]]] = {mode: [] for mode in _CHAINS}
    for thread in parsed(out):
        names = _names(thread, files)
        assert thread["end"] == "outermost", (thread["source"], names)
        assert {*thread.column("method")} <= {"context", "code", "cfi", "signal"}, names
        found[cores[thread["source"]]].append([n for n in names if n in (*OWN, "<signal>")])
    assert ({mode: first for mode, (first, *_) in found.items()}, err) == (_CHAINS, "")
    assert sorted(found["threads"][1:]) == [["idle"], ["idle"], ["main"]]


@pytest.mark.test_all
@pytest.mark.parametrize("static", [True, False], ids=["static", "dynamic"])
@pytest.mark.parametrize("musl", MUSLS, ids=str)
def test_a_core_gives_the_whole_stack(musl: Musl, static: bool, tmp_path: Path) -> None:
    program = musl.build(faults.SOURCE, tmp_path, static=static)
    tree = shutil.copytree(program.sysroot, tmp_path / "tree", symlinks=True)
    files = _stripped(program)
    cores = {str(faults.qemu_core(program, m, tmp_path / f"{m}.core").core): m for m in _CHAINS}
    _check(program, files, cores)
    (named,) = stack(tmp_path / "nested.core", "--sysroot", program.sysroot, "--debug-dir", tree)
    assert chain(named) == CHAINS["nested"]


@pytest.mark.test_all
def test_so_does_a_real_kernels(tmp_path: Path) -> None:
    """Unlike qemu-user's, it has an odd pc in MIPS16 code, and the trampolines in a vDSO."""
    with booted("mipsel", tmp_path / "board") as board:
        for static in True, False:
            folder = tmp_path / str(static)
            program = MUSLS[0].build(faults.SOURCE, folder, static=static)
            files, cores = _stripped(program), {}
            for path in files:
                board.put(program.sysroot / path[1:], path)
            for mode in _CHAINS:
                board.run(f"cd /tmp; rm -f core; ulimit -c unlimited; {program.path} {mode}")
                (core := folder / f"{mode}.core").write_bytes(board.get("/tmp/core"))
                cores[str(core)] = mode
            _check(program, files, cores)


def test_the_build_tree_gives_names_though_there_is_no_build_id(tmp_path: Path) -> None:
    """The target knows the file by a link, as it does musl. Another build's names are not used."""
    flags = "-Wl,--build-id=none"
    program = chains.chain("mips16", tmp_path, flags=flags)
    other = chains.chain("mips16", tmp_path / "other", first="nop; nop", flags=flags)
    tree = shutil.copytree(program.sysroot, tmp_path / "tree")
    recording = chains.in_leaf(program)
    (tree / "bin/program").rename(tree / "real")
    other.file.rename(other.sysroot / "real")
    sstrip(program.file)
    program.file.rename(program.file.with_name("real"))
    program.file.symlink_to("real")
    for folder, names in (tree, ["leaf", "middle", "root"]), (other.sysroot, [None]):
        (found,) = recording.unwind("--sysroot", program.sysroot, "--debug-dir", folder)
        assert found.functions[: len(names)] == names
