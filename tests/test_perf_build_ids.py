"""Recordings with no table of build-ids, as `--buildid-mmap` makes them, and files with none."""

import os
from pathlib import Path

import pytest

from tests.support import PID, PerfData, Program, assemble, script, unspool
from tests.support import perfdata as perf
from tests.support.chain import chain


def test_the_kernels_build_ids_are_those_of_its_mappings(tmp_path: Path) -> None:
    recording, image, module = PerfData(), 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_C000_0000
    recording.mmap("[kernel.kallsyms]_text", image, 1 << 20, image, pid=-1, build_id=b"\x11" * 20)
    recording.mmap("/lib/modules/net.ko", module, 1 << 16, pid=-1, build_id=b"\x22" * 20)
    entries = [perf.IN_KERNEL, module + 16, image + 16]
    recording.sample(module + 16, chain=entries, mode=perf.KERNEL_MODE, abi=0)
    path, small = recording.write(tmp_path), tmp_path / "small.data"
    unspool("report", path, "-o", small)
    for file in path, small:
        assert script(file)[0].column("build_id") == ["22" * 20, "11" * 20]


def _cached_vdso(folder: Path, name: str, version: int) -> Program:
    source = f"""
        func {name}; nop; endfunc {name}
        .section .note, "a"; .balign 4; .long 6, 4, 0; .asciz "Linux"; .balign 4; .long {version}
        .long 6, 16, 0x100; .asciz "Linux"; .balign 4; 0: .asciz "6.18.0-{name}"; .org 0b + 16
    """
    vdso = assemble("aarch64", folder / name, source, "-shared")
    home = folder / "sysroot/.debug/[vdso]" / vdso.build_id.hex()
    home.mkdir(parents=True)
    (home / "vdso").write_bytes(vdso.file.read_bytes())
    link = folder / "sysroot/.debug/.build-id" / home.name[:2] / home.name[2:]
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(f"../../[vdso]/{home.name}")
    return vdso


@pytest.mark.parametrize(
    ("release", "function"),
    [
        ("6.1.0-18", "old"),
        ("6.18.3", "new"),
        ("6.18.0-fix", "fix"),
        ("6.18.0", None),
        ("7.2.0", None),
    ],
)
def test_the_cached_vdso_is_chosen_by_the_kernels_release(
    release: str, function: str | None, tmp_path: Path
) -> None:
    versions = {"old": 0x06014C, "new": 0x061203, "fix": 0x061204}
    vdso, *_ = [_cached_vdso(tmp_path, *each) for each in versions.items()]
    recording = PerfData("aarch64")
    recording.texts[perf.RELEASE] = release
    for mapping in vdso.mappings():
        recording.mmap("[vdso]", *mapping)
    recording.sample(vdso["old"])
    assert recording.unwind("--sysroot", tmp_path / "sysroot")[0].functions == [function]


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize("build_id", ["none", "sha1"])
def test_a_file_with_no_recorded_build_id_must_be_older_than_the_recording(
    build_id: str, rebuilt: bool, tmp_path: Path
) -> None:
    program, host = chain("x86_64", tmp_path, flags=f"-Wl,--build-id={build_id}"), os.uname()
    recording, status = PerfData(), program.file.stat()
    recording.texts |= {perf.HOSTNAME: host.nodename, perf.RELEASE: host.release}
    for start, size, offset, executable in program.mappings():
        place = recording.pack("iiQQQ8xQ8x", PID, PID, start, size, offset, status.st_ino)
        access = recording.pack("II", 5 if executable else 1, 2)
        recording.record(10, place + access + perf.padded(str(program.file)), perf.USER_MODE)
    recording.sample(program["leaf"])
    path = recording.write(tmp_path)
    os.utime(path, (0, status.st_mtime + (-60 if rebuilt else 60)))
    assert script(path)[0].functions == [None if rebuilt else "leaf"]
    assert ("is newer than the recording" in unspool("script", path).err) == rebuilt
    assert script(path, "--sysroot", "/")[0].functions == ["leaf"]
