"""A fleet's dumps, each from a run of its own of service.c; and a Dask cluster on loopback."""

import contextlib
import gzip
import json
import lzma
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import lz4.frame
import zstandard

import unspool
from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.recipes import Recipe

SOURCE = Path(__file__).with_name("service.c")
ROWS = "x86_64", "aarch64", "thumb", "ppc32"
FLAGS = "-O2", "-O0", "-Os", "-O3", "-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -g0"
# The function that crashes and the kind of cause, in the order of the program's table.
BUGS = {
    "store_reading": "null-pointer",
    "check_balance": "assertion",
    "give_up": "abort",
    "dispatch": "bad-call",
    "free_twice": "abort",
    "by_weight": "null-pointer",
}
FIRST_TIME = 1_700_000_000  # of the first dump's file; each later one is a minute younger
_PACKERS = {
    ".zst": zstandard.compress,
    ".gz": lambda data: gzip.compress(data, 1),
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".lz4": lz4.frame.compress,
}
_COMPRESSED, _DAMAGED = 5, 100  # one in so many
_INCLUDE = Path(unspool.__file__).with_name("include")


class Build(NamedTuple):
    row: str
    sysroot: Path


class Dump(NamedTuple):
    path: Path
    build: Build
    bug: str | None  # None if the file has been damaged


def _builds_in(folder: Path, flags: Sequence[str]) -> list[Build]:
    """Each has its own sysroot, under `folder`."""

    def built(release: int, row: str, options: str) -> Build:
        recipe = Recipe(SOURCE, "service", f"{options} -w -I{_INCLUDE} -DRELEASE={release}")
        toolchain.build(recipe, row, sysroot := folder / f"{row}-{release}")
        return Build(row, sysroot)

    wanted = [(n, row, options) for n, options in enumerate(flags, 1) for row in ROWS]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(built, *zip(*wanted, strict=True)))


def _core(build: Build, bug: int, chance: random.Random) -> bytes:
    """QEMU lays every run out alike, but the size of the stack moves the libraries."""
    target, command = toolchain.TARGETS[build.row], []
    if build.row != "x86_64":
        command = [target.qemu, *(["-cpu", target.cpu] if target.cpu else []), "-L", build.sysroot]
        command += ["-E", "LD_LIBRARY_PATH=/lib", "-s", f"{1024 + 64 * chance.randrange(2000)}K"]
    with tempfile.TemporaryDirectory() as folder:
        command += [build.sysroot / "bin/service", "core", str(bug)]
        subprocess.run(command, cwd=folder, env={"PATH": os.defpath}, capture_output=True)
        return Path(folder, "core").read_bytes()


def _damaged(data: bytes, way: int, chance: random.Random) -> bytes:
    """So that nothing can be read: empty, cut off in its headers, or overwritten."""
    return (b"", data[:30], chance.randbytes(len(data)))[way % 3]


def _dumps_in(folder: Path, builds: Sequence[Build], count: int) -> list[Dump]:
    """In the order of their names, in a folder for each thousand. Some are packed or damaged."""

    def dump(number: int) -> Dump:
        chance = random.Random(number)
        build, bug = chance.choice(builds), chance.randrange(len(BUGS))
        data, suffix = _core(build, bug, chance), ""
        if not chance.randrange(_COMPRESSED):
            suffix = chance.choice(list(_PACKERS))
            data = _PACKERS[suffix](data)
        if is_damaged := number % _DAMAGED == 7:
            data = _damaged(data, number // _DAMAGED, chance)
        path = folder / f"{number // 1000:03}/{number:06}.core{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (FIRST_TIME + 60 * number,) * 2)
        return Dump(path, build, None if is_damaged else list(BUGS)[bug])

    limit = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, limit[1]))  # the header writes them
    try:
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return list(threads.map(dump, range(count)))
    finally:
        resource.setrlimit(resource.RLIMIT_CORE, limit)


def fleet_in(folder: Path, count: int, flags: Sequence[str] = FLAGS) -> list[Dump]:
    """Makes `dumps` and `builds` there. As in the field, no binary is where it was when it ran."""
    dumps = _dumps_in(folder / "dumps", _builds_in(folder / "ran", flags), count)
    builds = (folder / "ran").rename(folder / "builds")
    return [
        dump._replace(build=Build(dump.build.row, builds / dump.build.sysroot.name))
        for dump in dumps
    ]


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen[bytes]
    workers: list[subprocess.Popen[bytes]]


@contextlib.contextmanager
def dask_cluster(workers: int, *options: str, **variables: str) -> Iterator[Cluster]:
    """The real commands, with `options` and `variables` for the workers."""
    from distributed import Client

    with contextlib.ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))

        def start(*arguments: object) -> subprocess.Popen[bytes]:
            words = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1"]
            words += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen(
                [*words, "--scheduler-file", folder / "scheduler.json"],
                cwd=folder,
                env=os.environ | {"TMPDIR": str(folder)} | variables,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            running.callback(_kill, process)
            return process

        scheduler = start("scheduler", "--port", 0)
        started = [start("worker", "--nthreads", 1, *options) for _ in range(workers)]
        address = _address_in(folder / "scheduler.json", scheduler)
        with Client(address, set_as_default=False) as client:
            if workers:
                client.wait_for_workers(workers, timeout=120)
        yield Cluster(address, scheduler, started)


def _address_in(file: Path, scheduler: subprocess.Popen[bytes]) -> str:
    while scheduler.poll() is None:
        with contextlib.suppress(OSError, ValueError):
            return str(json.loads(file.read_text())["address"])
        time.sleep(0.05)
    raise RuntimeError("`dask scheduler` has ended")


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, 9)
    process.wait()
