"""Times `unspool stack` against gdb, and weighs a large core: python -m benchmarks.cores."""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import Cost, compile_bytecode, measure
from benchmarks.referee.recording.recipes import PROGRAMS

SOURCE = Path(__file__).resolve().parents[1] / "tests/programs/faults.c"
MOST_FOR_ONE, MOST_FOR_MANY = 4, 1 / 4  # the targets, as shares of gdb's time
_GDB = ["gdb-multiarch", "-nx", "-batch", "-ex", "thread apply all bt"]
_STACK = [sys.executable, "-m", "unspool", "stack"]


def allow_cores() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)


def crash(program: Path, name: str, *arguments: str) -> str:
    """A core of four threads: the kernel's, or gdb's if the kernel leaves none here."""
    folder, core = program.parent, program.with_name(name)
    subprocess.run([program, *arguments], cwd=folder, capture_output=True, preexec_fn=allow_cores)
    if written := next(folder.glob("core*"), None):
        written.rename(core)
    else:
        command = [*_GDB[:3], "-ex", "run", "-ex", f"gcore {core}", "--args", program, *arguments]
        subprocess.run(command, capture_output=True, check=True)
    return str(core)


def compare(folder: Path, count: int, megabytes: int, runs: int) -> dict[str, Cost]:
    """The fastest of several runs, taken in turn so that other load falls on all alike."""
    program, cache = folder / "faults", folder / "cache"
    subprocess.run(
        ["gcc", "-O2", "-g", "-pthread", "-I", PROGRAMS, SOURCE, "-o", program], check=True
    )
    cores = [crash(program, f"{n}.core", "threads") for n in range(count)]
    large = crash(program, "large.core", "large", str(megabytes))
    gdb = [[*_GDB, str(program), core] for core in cores]
    commands = {
        "gdb, one core": gdb[:1],
        "unspool, one core": [[*_STACK, cores[0]]],
        f"gdb, {count} cores": gdb,
        f"unspool, {count} cores": [[*_STACK, *cores]],
        f"unspool, a core of {megabytes} MB": [[*_STACK, large]],
    }

    def total(batch: list[list[str]]) -> Cost:
        costs = [measure(command, cache) for command in batch]
        return Cost(sum(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))

    measure([*_STACK, cores[0], large], cache)  # warms the cache
    rounds = [{name: total(batch) for name, batch in commands.items()} for _ in range(runs)]
    return {name: min(costs[name] for costs in rounds) for name in commands}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cores", description=__doc__)
    parser.add_argument("--cores", type=int, default=100, help="how many to read in one run")
    parser.add_argument("--megabytes", type=int, default=2048, help="of the large core")
    parser.add_argument("--runs", type=int, default=3, help="of each command; the fastest counts")
    options = parser.parse_args()
    if options.cores < 2 or options.runs < 1:
        parser.error("give at least 2 cores and 1 run")
    if lacking := [tool for tool in ("gcc", _GDB[0]) if not shutil.which(tool)]:
        sys.exit(f"install Debian's {' '.join(lacking)}")
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        costs = compare(Path(folder), options.cores, options.megabytes, options.runs)
    print(f"{'':28} {'seconds':>8} {'peak MB':>8}")
    for name, cost in costs.items():
        print(f"{name:28} {cost.seconds:8.2f} {cost.megabytes:8.0f}")
    gdb_one, one, gdb_many, many, large = costs.values()
    print(f"one core:   {one.seconds / gdb_one.seconds:.3f} of gdb's time (at most {MOST_FOR_ONE})")
    print(
        f"many cores: {many.seconds / gdb_many.seconds:.3f} of gdb's time (at most {MOST_FOR_MANY})"
    )
    print(f"large core: {large.megabytes / one.megabytes:.2f} of a small one's memory")


if __name__ == "__main__":
    main()
