"""Recordings and dumps that outlive their binaries: the files that `record` keeps, and archives."""

import gzip
import io
import json
import random
import shutil
import tarfile
from pathlib import Path

import pytest

import unspool as library
from tests.support import DEMO, Program, build, faults, output, refusal, script, unspool
from tests.support.chain import chain, in_leaf, is_whole
from tests.support.damage import damaged_copy
from tests.support.running import SOURCES
from tests.support.tools import require_perf
from unspool.errors import UnspoolError

_SPIN = (SOURCES / "spin.c").read_text()
_MANIFEST = "unspool-archive.json"


pytestmark = pytest.mark.usefixtures("shared_cache")


def _recorded(folder: Path, flags: str = "", *options: str) -> tuple[Program, Path]:
    faults.require_native()
    require_perf()
    program = build("x86_64", folder, _SPIN, f"-O2 -g {flags}")
    unspool("record", *options, "-o", folder / "spin.data", "--", program.file)
    return program, folder / "spin.data"


def _check_spin(*arguments: object) -> None:
    hot = [sample for sample in script(*arguments) if sample.functions[0] == "hot"]
    assert len(hot) >= 40
    assert {(*s.functions[:3], s["end"]) for s in hot} == {("hot", "warm", "main", "outermost")}
    assert {s["frames"][1]["line"] for s in hot} == {_SPIN.splitlines().index("    hot();") + 1}


def _empty(home: Path) -> None:
    shutil.rmtree(home)
    home.mkdir()


@pytest.mark.parametrize(
    ("flags", "options"), [("", ()), ("", ("--raw",)), ("-Wl,--build-id=none", ())]
)
def test_names_survive_a_rebuild(flags: str, options: tuple[str, ...], tmp_path: Path) -> None:
    program, path = _recorded(tmp_path, flags, *options)
    other = build("x86_64", tmp_path / "other", _SPIN.replace("hot", "new"), f"-O0 {flags}")
    program.file.write_bytes(other.file.read_bytes())  # in place, as cp does
    _check_spin(path)
    if not flags:
        assert " hot" in output("perf", "script", "-i", path)


def test_a_home_that_cannot_be_written_costs_no_recording(tmp_path: Path, home: Path) -> None:
    (home / ".debug").touch()
    _check_spin(_recorded(tmp_path)[1])


def test_every_command_reads_an_archived_recording(tmp_path: Path, home: Path) -> None:
    program, path = _recorded(tmp_path)
    code, tar = program.file.read_bytes(), tmp_path / "all.tar"
    views = [("script",), ("report",), ("report", "--format", "folded")]
    before = [unspool(*view, path).out for view in views]
    unspool("archive", path, "-o", tar)
    shutil.rmtree(program.sysroot)
    path.unlink()
    _empty(home)
    _check_spin(tar)
    assert [unspool(*view, tar).out for view in views] == before
    with library.open(tar) as samples:
        assert any(sample.frames[0].function == "hot" for sample in samples)
    unspool("report", tar, "--format", "gmon", "-o", tmp_path)
    assert (tmp_path / f"gmon.{program.build_id.hex()}.exe").read_bytes() == code
    unspool("archive", tar, "-o", tmp_path / "again.tar")
    _check_spin(tmp_path / "again.tar")
    assert "unspool script" in refusal("stack", tar)


@pytest.mark.parametrize("row", ["x86_64", "ppc32"])
def test_an_archived_core(row: str, tmp_path: Path, home: Path) -> None:
    core, tar = tmp_path / "crash.core", tmp_path / "all.tar"
    if row == "x86_64":  # with a separate debug file, and compressed
        program = faults.native(tmp_path)
        (tmp_path / "debug").mkdir()
        output("objcopy", "--only-keep-debug", program.file, tmp_path / "debug/faults.debug")
        output("strip", program.file)
        core.write_bytes(gzip.compress(faults.kernel_core(program, "", core).core.read_bytes(), 1))
        unspool("archive", core, "--debug-dir", tmp_path / "debug", "-o", tar)
        shutil.rmtree(tmp_path / "debug")
    else:
        program = faults.emulated(row, tmp_path, "-O2 -g")
        faults.qemu_core(program, "", core)
        unspool("archive", core, "--sysroot", program.sysroot, "-o", tar)
    shutil.rmtree(program.sysroot)
    core.unlink()
    _empty(home)
    unspool("archive", tar, "-o", tmp_path / "again.tar")
    for thread in faults.stack(tar, tmp_path / "again.tar"):
        assert faults.chain(thread) == faults.CHAINS[""]
        assert thread["frames"][0]["line"] == faults.FAULT_LINE
    with library.open(tar) as threads:
        assert [thread.frames[0].function for thread in threads] == ["level_8"]
    assert "unspool stack" in refusal("report", tar)


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return chain("aarch64", tmp_path_factory.mktemp("chain"))


def _made(program: Program, *others: tarfile.TarInfo, file: str = "files/0/a", **fields) -> bytes:
    """Version 1 as docs/binaries.md has it, which every later release must read."""
    entry = {"path": program.path, "build_id": program.build_id.hex(), "file": file, "debug": None}
    manifest = {"version": 1, "kind": "recording", "inputs": ["input/a"], "binaries": [entry]}
    members = {
        _MANIFEST: json.dumps(manifest | fields).encode(),
        "input/a": in_leaf(program).as_file(),
        file: program.file.read_bytes(),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for other in others:
            tar.addfile(other)
            members.pop(other.name, None)
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def _link(name: str, target: Path, kind: bytes = tarfile.SYMTYPE) -> tarfile.TarInfo:
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, str(target)
    return info


def test_the_layout(program: Program, tmp_path: Path) -> None:
    path, tar = in_leaf(program).write(tmp_path), tmp_path / "all.tar"
    unspool("archive", path, "--sysroot", program.sysroot, "-o", tar)
    output("tar", "xf", tar, cwd=tmp_path)
    manifest = json.loads((tmp_path / _MANIFEST).read_text())
    (entry,) = manifest["binaries"]
    assert (manifest["version"], manifest["kind"]) == (1, "recording")
    assert (entry["path"], entry["build_id"]) == (program.path, program.build_id.hex())
    assert (tmp_path / entry["file"]).read_bytes() == program.file.read_bytes()
    assert (tmp_path / manifest["inputs"][0]).read_bytes() == path.read_bytes()
    tar.write_bytes(_made(program, a_later_key=1))
    assert is_whole(program, *script(tar))


def test_what_is_missing_is_named_and_may_be_given_later(program: Program, tmp_path: Path) -> None:
    err = unspool("archive", in_leaf(program).write(tmp_path), "-o", tmp_path / "all.tar").err
    assert program.path in err and "it lacks" in err
    assert is_whole(program, *script(tmp_path / "all.tar", "--sysroot", program.sysroot))


def test_nothing_is_written_outside(program: Program, tmp_path: Path, monkeypatch) -> None:
    scratch, tar = tmp_path / "a/b/c", tmp_path / "all.tar"
    scratch.mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.chdir(scratch)
    for data in (
        _made(program, file="../../../escaped"),
        _made(program, file=f"{tmp_path}/escaped"[-100:]),
        _made(program, _link("files/0", tmp_path)),
    ):
        tar.write_bytes(data)
        assert is_whole(program, *script(tar))
        assert {path.name for path in tmp_path.rglob("*")} == {"a", "b", "c", "all.tar"}


def test_refusals(program: Program, tmp_path: Path) -> None:
    tar, whole = tmp_path / "all.tar", _made(program)
    for data, cause in (
        (_made(program, _link("files/0/a", program.file)), "lacks files/0/a"),
        (_made(program, _link("files/0/a", program.file, tarfile.LNKTYPE)), "lacks files/0/a"),
        (_made(program, file="files/.."), "lacks files/.."),
        (_made(program, inputs=[str(DEMO[0])]), "lacks /"),
        (_made(program, inputs=["a\nb\x1b[2J"]), "lacks a"),
        (_made(program, _link(_MANIFEST, program.file)), f"no {_MANIFEST}"),
        (_made(program, version=2), "upgrade unspool"),
        (_made(program, binaries=[1]), "is damaged"),
        (whole[:3000], "cut off"),
        (gzip.compress(whole), "it is compressed"),
    ):
        tar.write_bytes(data)
        assert cause in refusal("script", tar)
    assert "compressed archive" in refusal("stack", tar)
    assert "pipe" in unspool("script", "-", stdin=whole, status=1).err
    tar.write_bytes(whole)
    assert "the input itself" in refusal("archive", tar, "-o", tar)
    refusal("archive", program.file, "-o", tar)
    assert tar.read_bytes() == whole


@pytest.mark.usefixtures("no_hang")
def test_damage(program: Program, tmp_path: Path) -> None:
    whole, dice, tar, refused = _made(program), random.Random(1), tmp_path / "all.tar", 0
    for _ in range(300):
        tar.write_bytes(damaged_copy(whole, dice, [range(512), range(512, 720), range(len(whole))]))
        try:
            with library.open(tar) as samples:
                list(samples)
        except UnspoolError:
            refused += 1
    assert 0 < refused < 300
