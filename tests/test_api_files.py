"""What a Session writes: tables, archives and named logs, each as its command does."""

import gc
import json
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from tests.support import DEMO, Program, binutil, build, faults, library, output, unspool
from tests.support.command import completed
from unspool import Session, UnspoolError
from unspool.export import elf as elf_format
from unspool.modules.analysed import AnalysedBinary

pytestmark = pytest.mark.usefixtures("shared_cache")

_RECORDING, _, _SYSROOT = DEMO
_SENSORS = _SYSROOT / "bin/sensors"


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    flags = "-O2 -g -no-pie -fno-asynchronous-unwind-tables"
    return faults.native(tmp_path_factory.mktemp("faults"), flags)


@pytest.fixture
def quiet_guest(monkeypatch: pytest.MonkeyPatch, capfd: pytest.CaptureFixture[str]):
    """Fails a test in which the library forks, prints, or turns the collector off."""
    forks: list[None] = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "fork", lambda: forks.append(None) or pytest.fail("it forked"))
        yield
    assert (forks, capfd.readouterr(), gc.isenabled()) == ([], ("", ""), True)


def _tree(top: Path) -> dict[str, object]:
    return {
        str(path.relative_to(top)): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in top.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def _address_of(program: Program, function: str) -> int:
    lines = map(str.split, output("nm", "--defined-only", program.file).splitlines())
    return next(int(address, 16) for address, _, name in lines if name == function)


@pytest.mark.parametrize("form", ["elf", "debug", "breakpad"])
def test_a_folders_tables_are_the_commands(form: str, program: Program, tmp_path: Path) -> None:
    top = tmp_path / "sysroot"
    shutil.copytree(_SYSROOT, top)
    shutil.copy(program.file, top / "bin")
    (top / "bin/cut").write_bytes(program.file.read_bytes()[:5000])
    (top / "bin/alias").symlink_to("/bin/faults")
    (top / "notes.txt").write_text("no code")
    said = unspool("tables", top, "--format", form, "-o", tmp_path / "theirs", status=1).err

    tables = Session().write_tables(top, tmp_path / "ours", format=form)
    assert _tree(tmp_path / "ours") == _tree(tmp_path / "theirs")
    real = (p for p in (tmp_path / "ours").rglob("*") if p.is_file() and not p.is_symlink())
    assert tables.files == tuple(sorted(real)) and (len(tables.files), tables.left_out) == (2, 1)
    (failure,) = tables.failures
    assert failure.startswith(f"{top}/bin/cut: ") and f"unspool: {failure}\n" in said
    assert f"2 files, {tables.functions:,} functions" in said
    assert pickle.loads(pickle.dumps(tables)) == tables


def test_tables_describe_what_the_compiler_did_not(program: Program, tmp_path: Path) -> None:
    tables = Session().write_tables(program.file, f"{tmp_path}/new/")
    unspool("tables", program.file, "-o", tmp_path / "theirs")
    (file,) = tables.files
    assert file == tmp_path / "new/faults"
    assert file.read_bytes() == (tmp_path / "theirs").read_bytes()
    assert 0.9 < tables.covered == 1 - tables.hole_bytes / tables.code_bytes

    stripped = tmp_path / "stripped"
    output("strip", program.file, "-o", stripped)
    Session().write_tables(stripped, file)
    with file.open("rb") as stream:
        entries = ELFFile(stream).get_dwarf_info().CFI_entries()
        starts = {entry["initial_location"] for entry in entries if isinstance(entry, FDE)}
    assert {_address_of(program, name) for name in faults.EIGHT} <= starts


def test_tables_leave_the_host_alone(quiet_guest, tmp_path: Path) -> None:
    """The command shares a binary of this size among forks. A Session keeps nothing of it."""
    (top := tmp_path / "lib").mkdir()
    shutil.copy(library("ppc32", "libm.so.6"), top)
    shutil.copy(_SENSORS, top)
    session = Session()
    assert len(session.write_tables(top, tmp_path / "all").files) == 2
    assert session.write_tables(top / "sensors", tmp_path / "one").functions > 0
    gc.collect()
    binaries = (each for each in gc.get_objects() if type(each) is AnalysedBinary)
    assert [each.path for each in binaries if str(top) in each.elf.name] == []


def test_a_binary_whose_tables_fail_costs_no_other(program, tmp_path: Path, monkeypatch) -> None:
    def as_copy(binary, cores, real=elf_format.as_copy):
        if binary.elf.name.endswith("faults"):
            raise MemoryError
        return real(binary, cores)

    monkeypatch.setattr(elf_format, "as_copy", as_copy)
    (top := tmp_path / "bin").mkdir()
    for file in program.file, _SENSORS:
        shutil.copy(file, top)
    tables = Session().write_tables(top, tmp_path / "out")
    assert tables.files == (tmp_path / "out/sensors",)
    assert [line.partition(": ")[0] for line in tables.failures] == [f"{top}/faults"]


def test_tables_refuse_what_they_cannot_do(tmp_path: Path) -> None:
    with pytest.raises(UnspoolError, match=r"perf\.data: "):
        Session().write_tables(_RECORDING, tmp_path / "out")
    with pytest.raises(ValueError, match=r"'pdb' is no format.*breakpad"):
        Session().write_tables(_SENSORS, tmp_path / "out", format="pdb")
    assert list(tmp_path.iterdir()) == []


def test_an_archive_is_the_commands_whatever_was_read_before(program, tmp_path: Path) -> None:
    core = faults.kernel_core(program, "", tmp_path / "core").core
    session = Session(sysroot=[_SYSROOT, "/"])
    for path, member in [(_RECORDING, _SENSORS), (core, program.file), (_RECORDING, _SENSORS)]:
        assert list(session.open(core)) and list(session.open(_RECORDING))
        session.archive(path, ours := tmp_path / "ours.tar")
        unspool("archive", path, "--sysroot", _SYSROOT, "--sysroot", "/", "-o", tmp_path / "t.tar")
        assert ours.read_bytes() == (tmp_path / "t.tar").read_bytes()
        with tarfile.open(ours) as tar:
            held = {Path(each.name).name: tar.extractfile(each).read() for each in tar}
        assert held[member.name] == member.read_bytes() and held[path.name] == path.read_bytes()
        assert len(held.keys() & {"faults", "sensors"}) == 1


def test_an_archive_has_a_debug_file_that_came_after_the_first_look(tmp_path: Path) -> None:
    program = build("x86_64", tmp_path, "int main() { return *(volatile int *)8; }")
    faults.require_native()
    output("objcopy", "--only-keep-debug", program.file, tmp_path / "kept")
    output(binutil("x86_64", "strip"), program.file)
    core, session = faults.kernel_core(program, "", tmp_path / "core").core, Session()
    assert next(session.open(core)).frames[0].line is None
    (tmp_path / "kept").rename(f"{program.file}.debug")
    assert session.archive(core, tmp_path / "all.tar") == []
    shutil.rmtree(program.sysroot)
    assert faults.stack(tmp_path / "all.tar")[0]["frames"][0]["line"] == 1


def test_an_archive_names_what_it_lacks(quiet_guest, tmp_path: Path) -> None:
    tar = tmp_path / "all.tar"
    assert Session(sysroot=_SYSROOT).archive(_RECORDING, tar) == []
    (problem,) = Session(sysroot=tmp_path).archive(_RECORDING, tar)
    assert problem.startswith("/bin/sensors") and "was not found" in problem
    with tarfile.open(tar) as opened:
        assert json.load(opened.extractfile("unspool-archive.json"))["binaries"] == []
    with pytest.raises(UnspoolError, match=r"perf\.data: it is no dump"):
        Session().archive(_RECORDING, tar, exe=_SENSORS)
    with pytest.raises(UnspoolError, match="it is the input itself"):
        Session().archive(tar, tar)


def test_a_logs_lines_are_the_commands(program: Program, tmp_path: Path) -> None:
    address, log = _address_of(program, "level_3"), tmp_path / "console.log"
    long_line = b"x" * (3 << 20) + b"\n"
    log.write_bytes(b"caf\xe9 \x0c\r\npc %#x\n%bthe end" % (address, long_line))
    lines = list(Session().symbolize(log, exe=program.file))
    printed = completed(["symbolize", log, "--exe", program.file]).stdout
    assert "".join(lines).encode(errors="surrogateescape") == printed

    first, mention, named, long, last = lines
    assert (first, mention, last) == ("caf\udce9 \x0c\r\n", f"pc {address:#x}\n", "the end")
    function, place = output("addr2line", "-fe", program.file, hex(address)).split()[:2]
    assert named.split()[1] == f"{function}+0x0" and named.split()[3] == place
    assert len(long) == len(long_line)


def test_a_log_is_named_by_its_maps(program: Program, tmp_path: Path) -> None:
    code = next(s for s in program.elf.iter_segments("PT_LOAD") if s["p_flags"] & 1)
    start, log, maps = 0x7F00_0000_0000, tmp_path / "log", tmp_path / "maps"
    span = f"{start:x}-{start + 0x10000:x}"
    maps.write_text(f"{span} r-xp {code['p_offset']:08x} 08:01 12 {program.path}\n")
    log.write_text(f"pc {start + _address_of(program, 'level_5') - code['p_vaddr']:#x}\n")
    _, named = Session(sysroot=program.sysroot).symbolize(log, maps=maps)
    assert " level_5+0x0 (/bin/faults) " in named


def test_a_log_that_cannot_be_read_raises_at_the_call(tmp_path: Path) -> None:
    with pytest.raises(UnspoolError, match="absent: No such file"):
        Session().symbolize(tmp_path / "absent")
    with pytest.raises(UnspoolError, match="Is a directory"):
        Session().symbolize(tmp_path)
    with pytest.raises(UnspoolError, match="maps: No such file"):
        Session().symbolize(__file__, maps=tmp_path / "maps")


def test_a_pipe_gives_each_line_as_it_arrives(tmp_path: Path, no_hang) -> None:
    os.mkfifo(pipe := tmp_path / "pipe")
    lines = Session().symbolize(pipe)  # with no writer yet
    with os.fdopen(os.open(pipe, os.O_RDWR), "wb", buffering=0) as writer:
        writer.write(b"booting\n")
        assert next(lines) == "booting\n"
    assert list(lines) == []
