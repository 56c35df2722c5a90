"""Images in unusual places on every row: a stepped program's dumps, with its mappings changed."""

import dataclasses
import io
import struct
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from benchmarks.referee.elf import PF_X, Elf
from benchmarks.referee.inputs.corefile import core
from benchmarks.referee.inputs.levels import write_sysroot
from tests.support import ROWS, faults, unspool
from tests.support.executed import stepped
from tests.support.faults import CHAINS, chain, parsed, stack
from tests.support.minidump import minidump

_OFFSET = 0x30000
_AT_CLKTCK, _AT_SYSINFO_EHDR = 17, 33


def _prepared(row: str, root: Path):
    """The case, its deepest snapshot in a file and under no signal, and its binaries."""
    case = stepped("tour.c", row, lazy=True)
    depths = [
        len(r.truth.frames) * (not r.truth.trampolines and bool(case.module_at(r.truth.frames[0])))
        for r in case.records
    ]
    snapshot = next(s for s in case.snapshots() if s.number == depths.index(max(depths)))
    return case, snapshot, write_sysroot([case], "full", root)


def _changed(case, change):
    mappings = [change(m) if m.path == case.program else m for m in case.mappings]
    return dataclasses.replace(case, mappings=mappings)


def _check(dump: bytes, snapshot, folder: Path, *options: object) -> None:
    (folder / "dump").write_bytes(dump)
    thread = stack(folder / "dump", "--sysroot", folder / "root", "--no-inline", *options)[0]
    real = [f for f in thread["frames"] if f["kind"] in ("call", "signal")][
        : len(snapshot.truth.frames)
    ]
    assert [int(frame["address"], 16) for frame in real] == snapshot.truth.frames
    assert (real[-1]["function"], thread["end"]) == ("main", "outermost")


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(3)
def test_an_image_inside_another_file(row: str, tmp_path: Path) -> None:
    case, snapshot, binaries = _prepared(row, tmp_path / "root")
    inside = _changed(case, lambda m: m._replace(path="/base.apk", offset=m.offset + _OFFSET))
    program = binaries["/base.apk"] = binaries[case.program]
    (apk := tmp_path / "root/base.apk").write_bytes(b"PK".ljust(_OFFSET, b"\0") + program.data)
    _check(core(inside, snapshot, binaries, 7), snapshot, tmp_path)

    # A minidump has the image's build-id, so the container is not needed.
    if Elf(program.data).build_id:
        apk.unlink()
    dump = minidump(case, snapshot, tmp_path / "root", maps=inside.mappings)
    _check(dump, snapshot, tmp_path, "--debug-dir", tmp_path / "root")


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(3)
def test_code_that_was_moved(row: str, tmp_path: Path) -> None:
    case, snapshot, binaries = _prepared(row, tmp_path / "root")
    moved = _changed(case, lambda m: m._replace(path="", offset=0) if m.flags & PF_X else m)
    _check(minidump(case, snapshot, tmp_path / "root", maps=moved.mappings), snapshot, tmp_path)
    for start, end, flags, path, offset in case.mappings:
        if path == case.program and flags & PF_X:
            data = binaries[path].data[offset:][: end - start]
            snapshot.memory[start] = bytearray(data.ljust(end - start, b"\0"))
    _check(core(moved, snapshot, binaries, 7), snapshot, tmp_path)


def _as_of_qemu_11(path: Path) -> None:
    """Its handlers return to a vDSO that it does not dump, and the crashed thread is not first."""
    data = bytearray(path.read_bytes())
    elf = ELFFile(io.BytesIO(data))
    word = struct.Struct(("<" if elf.little_endian else ">") + ("Q" if elf.elfclass == 64 else "I"))
    notes = list(next(elf.iter_segments("PT_NOTE")).iter_notes())
    bodies = [
        slice(note["n_offset"] + 20, note["n_offset"] + 20 + note["n_descsz"])
        for note in notes
        if note["n_type"] == "NT_PRSTATUS"
    ]
    data[bodies[0]], data[bodies[-1]] = data[bodies[-1]], data[bodies[0]]
    pages = (
        (n, each["p_vaddr"])
        for n, each in enumerate(elf.iter_segments())
        if each["p_flags"] == 5 and each["p_filesz"] == 4096
    )
    *_, (index, address) = pages
    size_at = elf["e_phoff"] + index * elf["e_phentsize"] + 4 * word.size
    word.pack_into(data, size_at, 0)
    at = next(note["n_offset"] for note in notes if note["n_type"] == "NT_AUXV") + 20
    while word.unpack_from(data, at)[0] != _AT_CLKTCK:
        at += 2 * word.size
    data[at : at + 2 * word.size] = word.pack(_AT_SYSINFO_EHDR) + word.pack(address)
    path.write_bytes(data)


@pytest.mark.parametrize("row", ["aarch64", "ppc32", "ppc64", "ppc64le"])
@pytest.mark.rows_take_turns(2)
def test_cores_of_a_newer_qemu(row: str, tmp_path: Path) -> None:
    program = faults.emulated(row, tmp_path)
    for mode in ("nested", "stack-above"):
        path = faults.qemu_core(program, mode, tmp_path / f"{mode}.core").core
        before = stack(path, "--sysroot", program.sysroot, "--no-inline")[0]
        _as_of_qemu_11(path)
        out, err = unspool("stack", "--json", path, "--sysroot", program.sysroot, "--no-inline")
        thread = parsed(out)[0]
        assert (chain(thread), thread["signal"]["name"], err) == (CHAINS[mode], "SIGSEGV", "")
        assert thread.addresses == before.addresses and "[vdso]" in thread.column("module")
