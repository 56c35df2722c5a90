"""What `unspool record` costs while it samples CPython: python -m benchmarks.record."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import compile_bytecode
from benchmarks.workloads import WORKLOAD

MOST_CPU = 0.02  # the target, as a share of the program's time
MOST_GROWTH = 1.1  # of memory, over ten times the duration

# WORKLOAD never settles: after 15 seconds a fifth of its samples still bring a new address.
_LOOP = """
import sys, time

def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

while time.process_time() < float(sys.argv[1]):
    fibonacci(24)
"""


class Reading(NamedTuple):
    own: float  # seconds of CPU time, of the unwinder and the drainer
    program: float
    megabytes: float  # the sum of their peaks


class Run(NamedTuple):
    readings: list[Reading]
    samples: int
    lost: int
    size: int
    skipped_ticks: int

    def steady_share(self) -> float:
        middle, last = self.readings[len(self.readings) // 2], self.readings[-1]
        return (last.own - middle.own) / (last.program - middle.program)

    def whole_share(self) -> float:
        """With Python's start and the first look at each library, until the program ends."""
        return self.readings[-1].own / self.readings[-1].program


def _seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def _peak(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _reading(pid: int) -> Reading:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    program, drainer = map(int, children[:2])  # in the order of their birth
    return Reading(
        _seconds(pid) + _seconds(drainer), _seconds(program), _peak(pid) + _peak(drainer)
    )


def _workload(seconds: float, source: str = WORKLOAD) -> list[str]:
    return [sys.executable, "-c", source, str(seconds)]


def _skipped_ticks(path: Path, frequency: int) -> int:
    """When the timer fires late, newer kernels take one sample with the period of several.

    They count the others as lost, though no ring was full, and do so for perf too.
    """
    command = ["perf", "script", "--hide-call-graph", "-F", "period", "-i", str(path)]
    periods = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return sum(round(int(period) * frequency / 1e9) - 1 for period in periods)


def record(folder: Path, frequency: int, seconds: float, source: str = WORKLOAD) -> Run:
    """With an empty cache, so that every library is seen for the first time."""
    path, readings = folder / "unspool.data", []
    command = [sys.executable, "-m", "unspool", "record", "-F", str(frequency), "-o", str(path)]
    environment = os.environ | {"HOME": (home := tempfile.mkdtemp(dir=folder))}
    environment |= {"XDG_CACHE_HOME": home, "DEBUGINFOD_URLS": ""}
    with subprocess.Popen(
        [*command, "--", *_workload(seconds, source)],
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
    ) as process:
        while process.poll() is None:
            time.sleep(0.1)
            try:
                if (reading := _reading(process.pid)).program < seconds:
                    readings.append(reading)
            except (OSError, ValueError, IndexError):  # it has yet to start, or has ended
                pass
        summary = process.communicate()[1]
    if process.returncode:
        sys.exit(summary)
    samples, lost = (
        int(found[1].replace(",", "")) if (found := re.search(pattern, summary)) else 0
        for pattern in (r"([\d,]+) samples,", r"([\d,]+) samples were lost")
    )
    return Run(readings, samples, lost, path.stat().st_size, _skipped_ticks(path, frequency))


def perfs_size(folder: Path, frequency: int, seconds: float) -> int:
    path = folder / "perf.data"
    options = f"-q -e cpu-clock -F {frequency} --call-graph dwarf --no-buildid-cache -m 1024"
    subprocess.run(
        ["perf", "record", *options.split(), "-o", path, *_workload(seconds)], check=True
    )
    return path.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.record", description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="of the program's CPU time")
    seconds = parser.parse_args().seconds
    compile_bytecode()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short, long = record(folder, 1000, seconds), record(folder, 1000, 10 * seconds)
        fast, theirs = record(folder, 8000, seconds), perfs_size(folder, 1000, seconds)
        loop = record(folder, 1000, 5 * seconds, _LOOP)
    before, after = short.readings[-1].megabytes, long.readings[-1].megabytes
    print(f"CPU time at 1 kHz as a share of the program's, second half (target {MOST_CPU:.0%}):")
    for name, run in ("one loop", loop), ("varied work", long):
        print(f"  {name}: {run.steady_share():.2%} ({run.whole_share():.2%} from the start)")
    print(f"lost at 8 kHz: {fast.lost:,} of {fast.samples + fast.lost:,} (target 0)")
    print(f"  ticks that the kernel's timer skipped, and counted as lost: {fast.skipped_ticks:,}")
    print(f"file: {short.size:,} bytes, 1/{theirs / short.size:.0f} of perf's (target 1/20)")
    print(
        f"peak memory: {before:.0f} MB in {seconds:g} s, {after:.0f} MB in {10 * seconds:g} s: "
        f"{after / before:.2f} times (target {MOST_GROWTH})"
    )


if __name__ == "__main__":
    main()
