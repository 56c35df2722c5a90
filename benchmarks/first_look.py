"""Times a first look, with an empty cache, beside native tools: python -m benchmarks.first_look.

Names, lines, inline and tail-call frames are on. The exit status is 1 if a target is missed, or if
a warm cache changes the output.
"""

import argparse
import gzip
import hashlib
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import first_look_inputs as inputs
from benchmarks import workloads
from benchmarks.first_look_inputs import Crash
from benchmarks.measuring import UNSPOOL, Command, Cost, compile_bytecode, measure, weigh
from benchmarks.referee import RefereeError
from benchmarks.referee.inputs.levels import degrade

MOST_MEGABYTES = 250
_CPYTHON_SAMPLES = 100_000
_LIBCS = {
    "arm": "arm-linux-gnueabihf",
    "aarch64": "aarch64-linux-gnu",
    "ppc": "powerpc-linux-gnu",
    "riscv": "riscv64-linux-gnu",
    "mips": "mips-linux-gnu",
}


class Target(NamedTuple):
    """For unspool's time, as a share of the peer's."""

    must: float | None = None
    aim: float | None = None


@dataclass(frozen=True)
class Work:
    ours: Command
    peer: Command | None  # None stands for our own command with a warm cache
    cold: Target
    warm: Target | None = None  # None if that ratio is of no interest
    most_megabytes: float | None = MOST_MEGABYTES  # with an empty cache
    output: Path | None = None  # the file that `ours` writes, if not standard output


class Setting(NamedTuple):
    inputs: Path
    scratch: Path
    armhf_crash: Crash | None  # the user's own


def _recording(
    setting: Setting, name: str, record: Callable[[Path], None], cold: Target, warm: Target
) -> Work:
    """Both write a compressed Firefox profile. Ours has names, lines and inline frames in it."""
    path, output = setting.inputs / f"{name}.data", setting.scratch / "ours.json.gz"
    if not path.exists():
        record(path)
    ours: Command = [UNSPOOL, "report", path, "--format", "firefox", "-o", output]
    peer = workloads.samply(path, setting.scratch / "theirs.json.gz")
    return Work(ours, peer, cold, warm, output=output)


def _cpython(setting: Setting) -> Work:
    record = partial(workloads.cpython, samples=_CPYTHON_SAMPLES)
    return _recording(setting, "cpython", record, Target(1.5, 0.75), Target(0.75, 0.33))


def _clang(setting: Setting) -> Work:
    return _recording(setting, "clang", workloads.compiler, Target(4, 1.5), Target())


def _check(triplet: str, setting: Setting) -> Work:
    libc = f"/usr/{triplet}/lib/libc.so.6"
    return Work([UNSPOOL, "check", libc], [f"{triplet}-objdump", "-d", libc], Target(2, 0.5))


def _tables(triplet: str, level: str, setting: Setting) -> Work:
    """With its own tables to be checked, or `bare` of them, so that all must be made."""
    libc, output = setting.scratch / "libc.so.6", setting.scratch / "with-tables"
    libc.write_bytes(degrade(Path(f"/usr/{triplet}/lib/libc.so.6").read_bytes(), level).data)
    ours: Command = [UNSPOOL, "tables", libc, "-o", output]
    return Work(ours, [f"{triplet}-objdump", "-d", libc], Target(2), output=output)


def _stack(crash: Crash) -> Command:
    return [UNSPOOL, "stack", crash.core, "--exe", crash.program, "--sysroot", crash.sysroot]


def _armhf_core(setting: Setting) -> Work:
    crash = setting.armhf_crash or inputs.small_crash(setting.inputs / "faults")
    gdb = ["gdb-multiarch", "-nx", "-batch", "-iex", f"set sysroot {crash.sysroot}"]
    peer: Command = [*gdb, "-ex", "thread apply all bt", crash.program, crash.core]
    return Work(_stack(crash), peer, Target(3, 1))


def _llvm_core(setting: Setting) -> Work:
    return Work(_stack(inputs.llvm_crash(setting.inputs / "llvm")), None, Target(5, 2))


def _debug_file(setting: Setting) -> Work:
    debug = inputs.large_debug_file(setting.inputs / "debug")
    files: Command = ["--exe", debug.program, "--sysroot", debug.sysroot]
    peer = ["llvm-symbolizer", f"--obj={debug.path}", *debug.addresses.read_text().split()]
    ours: Command = [UNSPOOL, "symbolize", debug.addresses, *files]
    return Work(ours, peer, Target(1.5, 1), most_megabytes=None)


def _trace(setting: Setting) -> Work:
    """Nearly all of this run is the loading of some 200 libraries."""
    sysroot, output = inputs.ffmpeg_sysroot(setting.inputs / "ffmpeg"), setting.scratch / "folded"
    ffmpeg: Command = [sysroot / "usr/bin/ffmpeg", "-version"]
    trace: Command = [UNSPOOL, "trace", "--sysroot", sysroot, "--format", "folded", "-o", output]
    peer: Command = ["qemu-arm", "-L", sysroot, *ffmpeg]
    return Work([*trace, "--", *ffmpeg], peer, Target(), Target(), None, output)


_ROWS: dict[str, Callable[[Setting], Work]] = {
    "cpython": _cpython,
    "clang": _clang,
    **{f"check-{name}": partial(_check, triplet) for name, triplet in _LIBCS.items()},
    **{
        f"tables-{name}-{level}": partial(_tables, triplet, level)
        for name, triplet in _LIBCS.items()
        for level in ("full", "bare")
    },
    "armhf-core": _armhf_core,
    "llvm-core": _llvm_core,
    "debug-file": _debug_file,
    "trace": _trace,
}


class Look(NamedTuple):
    """An untimed run."""

    digest: bytes  # of its output
    megabytes: float  # of all its processes together


def _look(work: Work, cache: Path) -> Look:
    with (printed := cache.with_name("printed")).open("wb") as file:
        megabytes = weigh(work.ours, cache, file)
    output = work.output or printed
    # gzip's header holds the time.
    with gzip.open(output) if output.suffix == ".gz" else output.open("rb") as written:
        return Look(hashlib.file_digest(written, "sha256").digest(), megabytes)


def _median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


class Costs(NamedTuple):
    cold: Cost
    warm: Cost
    peer: Cost


def _time(work: Work, cache: Path, runs: int) -> Costs:
    """In turn, so that other load falls on all alike."""
    cold, warm, peer = list[Cost](), list[Cost](), list[Cost]()
    for _ in range(runs):
        shutil.rmtree(cache, ignore_errors=True)
        cold.append(measure(work.ours, cache))
        if work.warm or not work.peer:
            warm.append(measure(work.ours, cache))
        peer.append(measure(work.peer, cache) if work.peer else warm[-1])
    return Costs(_median(cold), _median(warm or cold), _median(peer))


class Line(NamedTuple):
    title: str
    ours: Cost
    peer: Cost
    target: Target
    megabytes: float  # of all our processes together
    faults: list[str]

    def misses(self) -> list[str]:
        must = self.target.must
        is_slow = must is not None and self.ours.seconds > must * self.peer.seconds
        return ["too slow"] * is_slow + self.faults

    def __str__(self) -> str:
        ours, peer, target = self.ours, self.peer, self.target
        return (
            f"{self.title:50}{ours.seconds / peer.seconds:6.2f}{target.must or '':>6}"
            f"{target.aim or '':>6}{ours.seconds:7.2f} /{peer.seconds:5.2f}"
            f"{ours.cpu_seconds:7.2f} /{peer.cpu_seconds:5.2f}"
            f"{ours.megabytes:9.0f}{self.megabytes:6.0f}  {', '.join(self.misses())}"
        ).rstrip()


_HEADING = (
    f"{'':50}{'ratio':>6}{'must':>6}{'aim':>6}{'seconds':>14}{'CPU seconds':>14}"
    f"{'peak MB':>9}{'sum':>6}"
)


def _lines(name: str, work: Work, cache: Path, runs: int) -> Iterator[Line]:
    """The untimed runs come first, and so bring the inputs into the kernel's page cache."""
    shutil.rmtree(cache, ignore_errors=True)
    cold, warm = _look(work, cache), _look(work, cache)
    costs = _time(work, cache, runs)
    # A peak can fall between two looks.
    megabytes = max(cold.megabytes, costs.cold.megabytes)
    faults = ["the output differs when warm"] * (cold.digest != warm.digest)
    if work.most_megabytes and megabytes >= work.most_megabytes:
        faults.append(f"over {work.most_megabytes} MB")
    against = work.peer[0] if work.peer else "warm"
    yield Line(f"{name}, cold / {against}", costs.cold, costs.peer, work.cold, megabytes, faults)
    if work.warm:
        megabytes = max(warm.megabytes, costs.warm.megabytes)
        yield Line(f"{name}, warm / {against}", costs.warm, costs.peer, work.warm, megabytes, [])


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_look", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=_ROWS, default=_ROWS, metavar="ROW", help=", ".join(_ROWS)
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="the inputs here, to reuse")
    parser.add_argument("--runs", type=int, default=3, help="of each command; the median counts")
    parser.add_argument(
        "--armhf-core",
        nargs=3,
        type=Path,
        metavar=("CORE", "PROGRAM", "SYSROOT"),
        help="a crash of your own for that row",
    )
    return parser.parse_args()


def main() -> None:
    options, has_missed = _options(), False
    crash = Crash(*options.armhf_core) if options.armhf_core else None
    compile_bytecode()
    print(_HEADING)
    with tempfile.TemporaryDirectory() as folder:
        (kept := Path(options.keep or folder).resolve()).mkdir(exist_ok=True)
        setting = Setting(kept, Path(folder), crash)
        for name in options.only:
            work = _ROWS[name](setting)
            if work.peer and not shutil.which(work.peer[0]):
                sys.exit(f"install {work.peer[0]}: samply is in conda-forge, the others in Debian")
            for line in _lines(name, work, setting.scratch / "cache", options.runs):
                print(line, flush=True)
                has_missed |= bool(line.misses())
    sys.exit(has_missed)


if __name__ == "__main__":
    try:
        main()
    except (RefereeError, FileNotFoundError) as error:
        sys.exit(str(error))
