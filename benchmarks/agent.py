"""What the agent costs a board, beside perf at the same rate: python -m benchmarks.agent."""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import UNSPOOL, compile_bytecode
from benchmarks.workloads import WORKLOAD

_WITHOUT_PERF = Path(__file__).resolve().parents[1] / "tests/programs/without_perf.c"
_SECONDS_BETWEEN_LOOKS = 0.02


class Reading(NamedTuple):
    time: float
    cpu_seconds: float
    megabytes: float  # resident, but for the kernel's rings


class Cost(NamedTuple):
    whole_ms: float  # of CPU time, from its start to the last look
    steady_ms: float  # in each second of the middle half
    megabytes: float


def _family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = (int(child) for each in lists for child in each.read_text().split())
    return [pid, *(member for child in children for member in _family(child))]


def _reading(pid: int) -> Reading:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    seconds = sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9
    mappings = re.findall(
        r"^\w+-\w+ (.*)(?s:.*?)Rss: +(\d+)", Path(f"/proc/{pid}/smaps").read_text(), re.M
    )
    kilobytes = sum(int(size) for name, size in mappings if "perf_event" not in name)
    return Reading(time.monotonic(), seconds, kilobytes * 1024 / 1e6)


def _cost(command: Sequence[object], name: str) -> Cost:
    """Of the process with that name, among the command and what it starts."""
    readings = []
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                names = {Path(f"/proc/{pid}/comm").read_text(): pid for pid in _family(process.pid)}
                if (pid := names.get(f"{name}\n")) and (reading := _reading(pid)).cpu_seconds:
                    readings.append(reading)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        if process.returncode:
            sys.exit(process.communicate()[1])
    first, last = readings[len(readings) // 4], readings[3 * len(readings) // 4]
    steady = (last.cpu_seconds - first.cpu_seconds) / (last.time - first.time)
    return Cost(1000 * readings[-1].cpu_seconds, 1000 * steady, max(r.megabytes for r in readings))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agent", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each recording")
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts")
    options = parser.parse_args()
    compile_bytecode()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        agent, refusing, output = folder / "unspool-agent", folder / "refusing", folder / "out.data"
        subprocess.run(["cc", "-O2", _WITHOUT_PERF, "-o", refusing], check=True)
        machine = subprocess.check_output(["uname", "-m"], text=True).strip()
        subprocess.run([UNSPOOL, "agent", "--arch", machine, "-o", agent], check=True)
        program = stack.enter_context(subprocess.Popen([sys.executable, "-c", WORKLOAD, "1e9"]))
        stack.callback(program.kill)

        def median(name: str, frequency: int, *words: object) -> Cost:
            shared = "-F", frequency, "-p", program.pid, "-o", output
            end = ("sleep",) if name == "perf" else ("-d",)
            command = *words, *shared, *end, options.seconds
            costs = [_cost(command, name) for _ in range(options.runs)]
            return Cost(*map(statistics.median, zip(*costs, strict=True)))

        perf = "perf", "record", "-e", "cpu-clock", "--call-graph", "dwarf", "--no-buildid"
        print(f"CPU time in {options.seconds:g} s, and in each second once it runs; memory")
        for frequency, ways in (
            (999, {"--via": (UNSPOOL, "record", "--via", "sh -c"), "to a file": (agent, "record")}),
            (99, {"by ptrace": (UNSPOOL, "record", "--via", f"{refusing} sh -c")}),
        ):
            theirs = median("perf", frequency, *perf)
            ours = {way: median("unspool-agent", frequency, *words) for way, words in ways.items()}
            for way, cost in {"perf": theirs, **ours}.items():
                print(
                    f"{frequency:4} Hz {way:10}"
                    f"{cost.whole_ms:6.0f} ms ({cost.whole_ms / theirs.whole_ms:.2f} of perf's)"
                    f"{cost.steady_ms:6.1f} ms ({cost.steady_ms / theirs.steady_ms:.2f})"
                    f"{cost.megabytes:6.1f} MB"
                )


if __name__ == "__main__":
    main()
