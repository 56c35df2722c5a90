"""Times unspool beside samply and perf, on recordings that it makes: python -m benchmarks.speed.

CPython and clang against samply are rows of benchmarks.first_look.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.measuring import UNSPOOL, Command, Cost, compile_bytecode, measure

_ARM_TIMES = 20


class Row(NamedTuple):
    title: str
    ours: Cost
    peer: Cost
    target: float | None  # the most that `ours` may take, as a share of the peer's time


class Bench:
    def __init__(self, recordings: Path, scratch: Path, samples: int, runs: int) -> None:
        self.recordings, self.scratch, self.samples, self.runs = recordings, scratch, samples, runs
        self.cache = scratch / "cache"

    def recording(self, name: str, record: Callable[[Path], object]) -> Path:
        path = self.recordings / f"{name}.data"
        if not path.exists():
            record(path)
        return path

    def python(self, name: str = "cpython", times: int = 1, *options: str) -> Path:
        return self.recording(
            name, lambda to: workloads.cpython(to, times * self.samples, *options)
        )

    def fastest(self, *commands: Command) -> list[Cost]:
        """Of several runs with a warm cache, in turn so that other load falls on all alike."""
        for command in commands:
            if command[0] == UNSPOOL:
                measure(command, self.cache)
        return _best([measure(each, self.cache) for each in commands] for _ in range(self.runs))

    def first(self, *commands: Command, after: Command | None = None) -> list[Cost]:
        """One run each, with a cache that is empty, or that only another command has filled."""
        shutil.rmtree(self.cache, ignore_errors=True)
        if after:
            measure(after, self.cache)
        return [measure(command, self.cache) for command in commands]

    def report(self, path: Path, kind: str = "folded") -> Command:
        return [UNSPOOL, "report", path, "--format", kind, "-o", self.scratch / "out"]

    def samply(self, path: Path) -> Command:
        return workloads.samply(path, self.scratch / "profile.json.gz")


def _best(rounds: Iterable[list[Cost]]) -> list[Cost]:
    return [min(costs) for costs in zip(*rounds, strict=True)]


def _cpython(bench: Bench) -> Iterator[Row]:
    path, other = bench.python(), bench.report(bench.python("packed", 1, "-z"))
    costs = bench.first(bench.report(path), bench.samply(path), after=other)
    yield Row("CPython, after another recording / samply", *costs, None)


def _build(bench: Bench) -> Iterator[Row]:
    path = bench.recording("build", workloads.parallel_build)
    both = bench.report(path), bench.samply(path)
    yield Row("parallel build, empty cache / samply", *bench.first(*both), None)
    yield Row("parallel build, warm / samply", *bench.fastest(*both), 1)


def _compressed(bench: Bench) -> Iterator[Row]:
    """samply reads no samples from such a file."""
    path = bench.python("packed", 1, "-z")
    costs = bench.fastest(bench.report(path), ["perf", "script", "--no-inline", "-i", path])
    yield Row("compressed / perf script --no-inline", *costs, None)


def _perf(bench: Bench) -> Iterator[Row]:
    path = bench.python()
    costs = bench.fastest(bench.report(path), ["perf", "script", "--no-inline", "-i", path])
    yield Row("folded / perf script --no-inline", *costs, 1 / 3)
    costs = bench.fastest([UNSPOOL, "script", path], ["perf", "script", "-i", path])
    yield Row("script / perf script", *costs, 0.1)


def _formats(bench: Bench) -> Iterator[Row]:
    path = bench.python()
    commands = {kind: bench.report(path, kind) for kind in ("html", "pprof", "firefox")}
    commands["html --no-code"] = [*commands["html"], "--no-code"]
    folded, *others = bench.fastest(bench.report(path), *commands.values())
    for kind, cost in zip(commands, others, strict=True):
        yield Row(f"{kind} / folded", cost, folded, 1.5)


def _arm(bench: Bench) -> Iterator[Row]:
    """A step's time is what more samples of the same code add to a run."""
    paths = bench.scratch / "long.data", bench.scratch / "short.data"
    steps = workloads.arm(paths[0], _ARM_TIMES) - workloads.arm(paths[1], 1)
    roots = [bench.scratch / level / "sysroot" for level in ("notables", "full")]
    runs = bench.fastest(*([*bench.report(p), "--sysroot", root] for root in roots for p in paths))
    yield Row("ARM without tables / with", runs[0], runs[2], 1.2)
    for level, long, short in (("without", *runs[:2]), ("with", *runs[2:])):
        print(f"  a step {level} tables: {(long.seconds - short.seconds) / steps * 1e9:.0f} ns")


def _start(bench: Bench) -> Iterator[Row]:
    commands = [[UNSPOOL, "--version"], [sys.executable, "-c", "pass"]] * 5
    costs = bench.fastest(*commands)
    yield Row("--version / python -c pass", min(costs[::2]), min(costs[1::2]), 4)


def _scale(bench: Bench) -> Iterator[Row]:
    costs = bench.fastest(bench.report(bench.python("longer", 10)), bench.report(bench.python()))
    yield Row("ten times the samples / once", *costs, 11)


_PARTS = {
    part.__name__[1:]: part
    for part in (_cpython, _build, _compressed, _perf, _formats, _arm, _start, _scale)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS, help="these parts")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="the recordings here, to reuse")
    parser.add_argument("--samples", type=int, default=100_000, help="about how many of CPython")
    parser.add_argument("--runs", type=int, default=3, help="of each command; the fastest counts")
    options = parser.parse_args()
    if lacking := [tool for tool in ("perf", "samply", "gcc") if not shutil.which(tool)]:
        sys.exit(f"install {', '.join(lacking)}: samply is in conda-forge, the others in Debian")
    compile_bytecode()
    print(f"{'':46}{'ratio':>7}{'at most':>9}{'seconds':>16}{'peak MB':>14}")
    with tempfile.TemporaryDirectory() as folder:
        (kept := Path(options.keep or folder).resolve()).mkdir(exist_ok=True)
        bench = Bench(kept, Path(folder), options.samples, options.runs)
        for title, ours, peer, target in (row for n in options.only for row in _PARTS[n](bench)):
            ratios = f"{ours.seconds / peer.seconds:7.2f}{f'{target:.2f}' if target else '':>9}"
            times = f"{ours.seconds:8.2f} /{peer.seconds:6.2f}"
            print(
                f"{title:46}{ratios}{times}{ours.megabytes:7.0f} /{peer.megabytes:5.0f}", flush=True
            )


if __name__ == "__main__":
    main()
