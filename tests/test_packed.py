"""Tar files, packages and squashfs images in the place of a sysroot or a debug directory."""

import bz2
import gzip
import lzma
import os
import random
import shutil
import struct
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import lz4.frame
import pytest
import zstandard

import unspool as api
from tests.support import DEMO, faults, refusal, unspool
from tests.support.command import UNSPOOL
from tests.support.packing import ELF, ar, link, member, squashfs, tar, tar_of
from tests.support.tools import binutil, output, require
from unspool import limits
from unspool.modules.packed import as_folder
from unspool.modules.sysroot import inside
from unspool.origins import as_given

RECORDING, _, SYSROOT = DEMO
_NOISE = random.Random(0).randbytes(20_000)
_KEPT = {
    "usr/lib/blocks.so": ELF + _NOISE + bytes(300_000) + _NOISE,
    "usr/lib/even.so": (ELF + _NOISE)[:8192],
    "usr/lib/\udce9" + "long" * 40: ELF,
    "etc/ld.so.cache": b"cache",
    "tmp/perf-7.map": b"10 4 f\n",
    "symbols/a.sym": b"MODULE Linux arm 0 a\n",
    **{f"usr/many/{n:040}": ELF + _NOISE[n : 2 * n] for n in range(300)},
}
_LINKED = "lib/absolute.so", "usr/lib/hard.so", "usr/lib/relative.so"
_PACKERS = {
    "tar": lambda data: data,
    "gzip": gzip.compress,
    "xz": partial(lzma.compress, preset=0),
    "lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE, preset=0),
    "bzip2": bz2.compress,
    "lz4": lz4.frame.compress,
    "zstd": lambda data: zstandard.compress(data[:700]) + zstandard.compress(data[700:]),
    "yocto": lambda data: ar(
        {
            "debian-binary/": b"2.0\n",
            "control.tar.gz/": b"odd",
            "data.tar.zst/": zstandard.compress(data),
        }
    ),
    "openwrt": lambda data: gzip.compress(
        tar(member("./debian-binary", b"2.0\n"), member("./data.tar.gz", gzip.compress(data)))
    ),
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory: pytest.TempPathFactory) -> Path:
    root = tmp_path_factory.mktemp("tree")
    for name, data in (_KEPT | {"usr/share/text": b"text", "empty": b""}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with (root / name).open("wb") as file:
            for at in range(0, len(data), 4096):  # with holes
                if any(piece := data[at : at + 4096]):
                    os.pwrite(file.fileno(), piece, at)
    (root / "lib").symlink_to("usr/lib")
    (root / "lib/absolute.so").symlink_to("/lib/blocks.so")
    (root / "lib/relative.so").symlink_to("../../../lib/absolute.so")
    (root / "lib/hard.so").hardlink_to(root / "lib/blocks.so")
    (root / "lib/blocks.so").chmod(0o6755)
    os.mkfifo(root / "pipe")
    return root


@pytest.fixture
def packed(tmp_path: Path) -> Path:
    """With no suffix to go by."""
    return tmp_path / "packed"


def _unpacked(path: Path, data: bytes) -> Path:
    path.write_bytes(data)
    return as_folder(path)


def _names(root: Path) -> set[str]:
    walked = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return {str(path.relative_to(root)) for path in walked}


def _check(root: Path) -> None:
    assert _names(root) == {*_KEPT, *(f"usr/lib/{Path(name).name}" for name in _LINKED)}
    assert {name: (root / name).read_bytes() for name in _KEPT} == _KEPT
    for name in _LINKED:
        assert inside(root, name).samefile(root / "usr/lib/blocks.so")
        assert (root / name).samefile(root / "usr/lib/blocks.so")  # as QEMU looks for it
    assert (root / "usr/lib/blocks.so").stat().st_mode & 0o7777 == 0o555


@pytest.mark.parametrize("kind", _PACKERS)
def test_tar_files_and_packages(kind: str, tree: Path, packed: Path) -> None:
    _check(_unpacked(packed, _PACKERS[kind](tar_of(tree))))


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_gnu_tar_with_sparse_files(form: str, tree: Path, packed: Path) -> None:
    output("tar", "-c", "--sparse", f"--format={form}", "-f", packed, "-C", tree, ".")
    _check(as_folder(packed))


@pytest.mark.parametrize(
    "options",
    [
        "-comp gzip",
        "-comp xz -Xbcj arm -b 4K",
        "-comp zstd -always-use-fragments",
        "-comp lz4 -b 1M",
        "-comp lzma -no-fragments -b 8K",
        "-noI -noD -noF -b 4K",
    ],
)
def test_squashfs(options: str, tree: Path, packed: Path) -> None:
    _check(as_folder(squashfs(tree, packed, *options.split())))


def test_a_root_in_one_folder(tree: Path, packed: Path) -> None:
    _check(root := _unpacked(packed, tar_of(tree, "rootfs")))
    assert inside(root, "/rootfs/lib/even.so").is_file()
    assert _names(_unpacked(packed, tar(member("usr/lib/a")))) == {"usr/lib/a"}


def test_commands_and_the_library(packed: Path) -> None:
    expected = unspool("report", "--format=folded", *DEMO).out
    packed.write_bytes(gzip.compress(tar_of(SYSROOT)))
    for option in "--sysroot", "--debug-dir":
        assert unspool("report", "--format=folded", RECORDING, option, packed).out == expected
    ours, theirs = (next(api.open(RECORDING, sysroot=root)) for root in (packed, SYSROOT))
    assert ours.frames == theirs.frames


def test_an_image_with_a_package_of_debug_files(tmp_path: Path) -> None:
    require("dpkg-deb")
    program, package = faults.emulated("aarch64", tmp_path, "-O2 -g"), tmp_path / "package"
    core, build_id = faults.qemu_core(program, "", tmp_path / "core").core, program.build_id.hex()
    debug = package / f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    debug.parent.mkdir(parents=True)
    output(binutil("aarch64", "objcopy"), "--only-keep-debug", program.file, debug)
    output(binutil("aarch64", "strip"), program.file)
    (package / "DEBIAN").mkdir()
    (package / "DEBIAN/control").write_text("Package: a-dbgsym\nVersion: 1\nArchitecture: all\n")
    output("dpkg-deb", "--build", package, deb := tmp_path / "a.deb")
    image = squashfs(program.sysroot, tmp_path / "image", "-comp", "lz4")
    for option in "--sysroot", "--debug-dir":
        (thread,) = faults.stack(core, "--sysroot", image, option, deb)
        assert thread["frames"][0]["line"] == faults.FAULT_LINE


def test_qemu_runs_with_it(tmp_path: Path, packed: Path) -> None:
    program = faults.emulated("aarch64", tmp_path)
    packed.write_bytes(tar_of(program.sysroot))
    out = unspool("trace", "--sysroot", packed, "--format=folded", "--", program.file, "exit").out
    assert "__libc_start_main" in out
    assert "aarch64: ok" in unspool("selftest", "--arch", "aarch64", "--sysroot", packed).out
    packed.write_bytes(tar(member("a")))
    assert f"is not in {packed};" in refusal("trace", "--sysroot", packed, "--", program.file)


def test_messages_name_the_file(packed: Path) -> None:
    root = _unpacked(packed, tar(member("bin/a")))
    assert as_given(f"{root}/bin/a in {root}") == f"{packed}:/bin/a in {packed}"
    assert f"not found in {packed};" in unspool("report", RECORDING, "--sysroot", packed).err


def test_nothing_leads_outside(tmp_path: Path, packed: Path) -> None:
    (outside := tmp_path / "outside").mkdir()
    (victim := outside / "victim").write_bytes(b"as it was")
    up = "../" * 20
    root = _unpacked(
        packed,
        tar(
            *(member(f"{outside}/absolute"), member(f"{up}{outside}/climbing")),
            *(link("out", str(outside)), member("out/through")),
            *(link("up", up), member(f"up/{outside}/over")),
            *(link("soft", str(victim)), member("soft")),
            *(link("hard", str(victim), tarfile.LNKTYPE), member("hard")),
            *(link("stolen", str(victim), tarfile.LNKTYPE), link("seen", str(victim))),
            *(link("loop", "loop"), member("loop/in"), member("x" * 300), member("..")),
            *(member("replaced"), member("replaced", b"text")),
            member("device", b"", type=tarfile.CHRTYPE),
        ),
    )
    assert list(outside.iterdir()) == [victim] and victim.read_bytes() == b"as it was"
    within = {f"{outside}/{name}"[1:] for name in ("absolute", "climbing", "through", "over")}
    assert _names(root) == {*within, "soft", "hard"}
    assert all(path.resolve().is_relative_to(root.resolve()) for path in root.iterdir())


def _flipped(data: bytes, at: int) -> bytes:
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


_TWO = tar(member("a", ELF + _NOISE), member("b"))
_REFUSED = {
    "empty": (b"", "it is no tar file"),
    "text": (gzip.compress(b"text" * 999), "it is no tar file"),
    "library": (ar({"a.o/": ELF}), "no data.tar"),
    "cut": (_TWO[:9000], "cut off; copy it again"),
    "cut between members": (member("a"), "cut off"),
    "cut gzip": (gzip.compress(_TWO)[:-4], "cut off"),
    "cut zstd": (zstandard.compress(_TWO)[:9000], "cut off"),
    "cut package": (ar({"debian-binary": b"2.0\n"}), "cut off"),
    "checksum": (_flipped(gzip.compress(_TWO), -6), "cannot be decompressed"),
    "header": (_flipped(_TWO, -2040), "headers are damaged"),
    "backwards": (tar(member("a"), member("b", b"", size=-512)), "headers are damaged"),
    "slow pax": (tar(member("x", b"2 " * 999 + b"=", type=b"x"), member("a")), "damaged"),
    "long name": (tar(member("x", b"", type=b"L", size=1 << 32)), "limit of 131,072 bytes"),
    "deep": (tar(member("a/" * 200 + "b")), "limit of 128 levels"),
    "old squashfs": (b"sqsh" + bytes(200), "other than 4; unpack it with unsquashfs"),
}


@pytest.mark.parametrize("case", _REFUSED)
def test_refusals(case: str, packed: Path, home: Path) -> None:
    data, cause = _REFUSED[case]
    with pytest.raises(api.UnspoolError, match=f"^{packed}: .*{cause}"):
        _unpacked(packed, data)
    assert not list(home.glob(".cache/unspool/unpacked-1/*"))


def test_refusals_of_squashfs(tmp_path: Path, packed: Path) -> None:
    (tmp_path / "root/loop").mkdir(parents=True)
    squashfs(tmp_path / "root", packed, "-comp", "lzo")
    assert "LZO; unpack it with unsquashfs" in refusal("report", RECORDING, "--sysroot", packed)
    image = bytearray(squashfs(tmp_path / "root", packed, "-noI", "-nopad").read_bytes())
    with pytest.raises(api.UnspoolError, match="cut off"):
        _unpacked(packed, image[:-1])
    (root_offset,) = struct.unpack_from("<H", image, 32)
    struct.pack_into("<H", image, image.index(b"loop") - 8, root_offset)
    with pytest.raises(api.UnspoolError, match="form a loop"):
        _unpacked(packed, image)


@pytest.mark.parametrize("name", ["PACKED_BYTES", "PACKED_MEMBERS", "PACKED_PATHS"])
def test_bombs(name: str, tree: Path, packed: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(limits, name, limit := getattr(limits, name)._replace(most=200))
    for data in tar_of(tree), squashfs(tree, packed).read_bytes():
        with pytest.raises(api.UnspoolError, match=f"limit of 200 {limit.what}"):
            _unpacked(packed, data)


def test_a_file_that_would_fill_the_disk(packed: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    usage = shutil.disk_usage(packed.parent)._replace(free=1 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    sparse = {"GNU.sparse.map": "0,4", "GNU.sparse.size": str(1 << 30)}
    with pytest.raises(api.UnspoolError, match="most of the free space"):
        _unpacked(packed, tar(member("a", ELF[:4], pax_headers=sparse)))


def test_it_is_unpacked_once_and_again_if_either_changes(packed: Path, home: Path) -> None:
    packed.write_bytes(tar(member("a"), tar_of(SYSROOT)))
    report = partial(unspool, "report", "--format=folded", RECORDING, "--sysroot", packed)
    with ThreadPoolExecutor(3) as pool:
        command = [*UNSPOOL, *report.args]
        (out,) = set(pool.map(subprocess.check_output, [command] * 3))
    (program,) = home.glob(".cache/unspool/unpacked-1/*/root/bin/sensors")
    made = program.stat().st_ctime_ns
    assert report().out == out.decode() and program.stat().st_ctime_ns == made
    program.unlink()
    assert report().out == out.decode() and program.exists()
    for name in "a", "b":
        assert _names(_unpacked(packed, tar(member(name)))) == {name}


def test_with_no_cache(tmp_path: Path, packed: Path) -> None:
    packed.write_bytes(tar_of(SYSROOT))
    (scratch := tmp_path / "scratch").mkdir()
    settings = os.environ | {"XDG_CACHE_HOME": os.devnull, "TMPDIR": str(scratch)}
    out = subprocess.check_output(
        [*UNSPOOL, "report", RECORDING, "--sysroot", packed], env=settings
    )
    assert b"read_sensor" in out and not list(scratch.iterdir())


def test_a_folder_imports_no_reader() -> None:
    code = (
        f"import sys, unspool; unspool.open('{RECORDING}', sysroot='{SYSROOT}'); print(sys.modules)"
    )
    assert "modules.packed" not in output(sys.executable, "-c", code)
