"""A fleet's dumps with one job, two, and on a Dask cluster: python -m benchmarks.fleet."""

import argparse
import filecmp
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.fleet_inputs import dask_cluster, fleet_in
from benchmarks.measuring import UNSPOOL, compile_bytecode, family_megabytes

_LOOP = """
import sys, unspool
from pathlib import Path

session = unspool.Session(debug_dir="builds")
for path in sorted(Path(sys.argv[1]).rglob("*.core*")):
    try:
        for thread in session.open(path):
            print(thread.cause, *(frame.label for frame in thread.frames))
    except unspool.UnspoolError as error:
        print(error, file=sys.stderr)
"""
_VIEWS = {"threads": ["--json"], "groups": ["--group", "--json"]}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


class Growth(NamedTuple):
    few_seconds: float
    many_seconds: float


class Bench:
    """Commands run in `top`, which has `dumps` and `builds`."""

    def __init__(self, top: Path, runs: int) -> None:
        self.top, self.runs, self.misses = top, runs, 0
        self.variables = {"XDG_CACHE_HOME": str(top / "cache"), "DEBUGINFOD_URLS": ""}

    def start(self, command: Sequence[object], name: str = "out") -> subprocess.Popen[bytes]:
        with (self.top / name).open("wb") as out, (self.top / f"{name}.err").open("wb") as err:
            words, environment = list(map(str, command)), os.environ | self.variables
            return subprocess.Popen(words, cwd=self.top, env=environment, stdout=out, stderr=err)

    def cost(self, command: Sequence[object], cold: bool = False, name: str = "out") -> Cost:
        if cold:
            shutil.rmtree(self.top / "cache", ignore_errors=True)
        began = time.perf_counter()
        with self.start(command, name) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - began
        if not (self.top / name).stat().st_size:  # the status is 1 in any case, for the damage
            sys.exit((self.top / f"{name}.err").read_text())
        return Cost(seconds, usage.ru_utime + usage.ru_stime)

    def megabytes(self, command: Sequence[object]) -> float:
        """The most that the command and its workers hold at once. Such a run is not timed."""
        peak = 0.0
        with self.start(command) as process:
            while process.poll() is None:
                peak = max(peak, family_megabytes(process.pid))
                time.sleep(0.02)
        return peak

    def pair(self, one: Sequence[object], other: Sequence[object], cold: bool) -> list[Cost]:
        """The medians of runs that are taken in turn."""
        rounds = [[self.cost(each, cold) for each in (one, other)] for _ in range(self.runs)]
        return [
            Cost(*map(statistics.median, zip(*costs, strict=True)))
            for costs in zip(*rounds, strict=True)
        ]

    def growth(self, few: Sequence[object], many: Sequence[object]) -> Growth:
        """The round with the median ratio, of a command and one that has ten times the work.

        A shared machine's speed swings within seconds, and one short run would catch one swing.
        So a round is five short runs, the long one and five more, and the ten give their mean.
        """
        rounds = []
        for _ in range(self.runs):
            short = [self.cost(few).seconds for _ in range(5)]
            long = self.cost(many).seconds
            short += [self.cost(few).seconds for _ in range(5)]
            rounds.append(Growth(statistics.mean(short), long))
        rounds.sort(key=lambda each: each.many_seconds / each.few_seconds)
        return rounds[len(rounds) // 2]

    def judge(self, what: str, figure: float, base: float, most: float) -> None:
        self.misses += figure > most * base
        print(f"{what}: {figure:.1f} / {base:.1f} = {figure / base:.2f} (at most {most})")


def _stack(folder: str, *options: object) -> list[object]:
    return [UNSPOOL, "stack", folder, "--debug-dir", "builds", *options]


def _same_bytes(bench: Bench, view: str) -> None:
    command = _stack("dumps", *_VIEWS[view])
    alone = bench.cost([*command, "--jobs", 1], cold=True, name="one")
    bench.cost([*command, "--jobs", 2], cold=True, name="two")
    shutil.rmtree(bench.top / "cache")
    with (
        dask_cluster(2, "--no-nanny", **bench.variables) as dask,
        bench.start([*command, "--cluster", dask.address], "dask") as process,
    ):
        time.sleep(alone.seconds / 3)
        dask.workers[0].kill()
        assert process.poll() is None, "the run was over before its worker was killed"
    for suffix, stream in ("", "output"), (".err", "messages"):
        one, *others = (bench.top / f"{name}{suffix}" for name in ("one", "two", "dask"))
        is_same = all(filecmp.cmp(one, other, shallow=False) for other in others)
        bench.misses += not is_same
        verdict = "the same" if is_same else "NOT the same"
        print(f"{view}: {one.stat().st_size:,} bytes of {stream}, {verdict} in all three ways")


def _ratios(bench: Bench, view: str) -> None:
    options = _VIEWS[view]
    one, two = bench.pair(*(_stack("dumps", *options, "-j", n) for n in (1, 2)), cold=True)
    bench.judge(f"{view}, empty cache: seconds of two jobs / one", two.seconds, one.seconds, 0.65)
    commands = [_stack(folder, *options) for folder in ("dumps", "tenfold")]
    took = bench.growth(*commands)
    bench.judge(f"{view}: seconds of ten times the dumps", took.many_seconds, took.few_seconds, 11)
    small, large = map(bench.megabytes, commands)
    bench.judge(f"{view}: MB of ten times the dumps", large, small, 1.2)


def _costs(bench: Bench, count: int) -> None:
    command = _stack("dumps", "-j", 1)
    one, loop = bench.pair(command, [sys.executable, "-c", _LOOP, "dumps"], cold=False)
    bench.judge("seconds of a loop over a Session / one job", loop.seconds, one.seconds, 1.25)
    print(f"a dump costs {1000 * one.cpu_seconds / count:.2f} ms of CPU")
    with dask_cluster(2, **bench.variables) as dask:
        for view, options in _VIEWS.items():
            cost = bench.cost(_stack("dumps", *options, "--cluster", dask.address))
            own = 1000 * cost.cpu_seconds / count
            print(
                f"{view} on a cluster: {cost.seconds:.1f} s; the command takes {own:.2f} ms a dump"
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--dumps", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3, help="of each command; the median counts")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the dumps there, once")
    options = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as scratch:
        top = (options.keep or Path(scratch)).absolute()
        if not (top / "tenfold").exists():
            fleet_in(top, options.dumps)
            for n in range(10):
                shutil.copytree(top / "dumps", top / f"tenfold/{n}", copy_function=os.link)
        bench = Bench(top, options.runs)
        for view in _VIEWS:
            _same_bytes(bench, view)
            _ratios(bench, view)
        _costs(bench, len(list(top.glob("dumps/*/*"))))
    sys.exit(bool(bench.misses))


if __name__ == "__main__":
    main()
