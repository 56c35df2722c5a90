"""`unspool trace` on PPC32 against plain QEMU and native Callgrind: python -m benchmarks.trace."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import compile_bytecode, measure

MOST_OF_CALLGRIND, MOST_OF_QEMU = 1 / 3, 3  # the targets, as ratios of wall time
MOST_GROWTH = 1.05  # of memory, over a run ten times as long
_SOURCE = Path(__file__).with_name("trees.c")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=300, help="each has 32,767 nodes")
    parser.add_argument("--repeat", type=int, default=2, help="the fastest run counts")
    options = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as name:
        folder, trees = Path(name), str(options.trees)
        native, ppc32, out = folder / "native", folder / "ppc32", folder / "out.callgrind"
        for compiler, program in (("gcc", native), ("powerpc-linux-gnu-gcc", ppc32)):
            subprocess.run([compiler, "-O2", "-g", _SOURCE, "-o", program], check=True)
        trace = [sys.executable, "-m", "unspool", "trace", "-o", out, "--", ppc32]
        commands = {
            "unspool trace": trace,
            "qemu-ppc": ["qemu-ppc", "-L", "/usr/powerpc-linux-gnu", ppc32],
            "Callgrind": ["valgrind", "--tool=callgrind", f"--callgrind-out-file={out}", native],
        }
        measure([*trace, "1"], folder)  # fills the cache
        short = measure([*trace, str(options.trees // 10)], folder)
        rounds = [
            [measure([*command, trees], folder) for command in commands.values()]
            for _ in range(options.repeat)
        ]
    ours, qemu, callgrind = costs = [min(runs) for runs in zip(*rounds, strict=True)]
    for tool, cost in zip(commands, costs, strict=True):
        print(f"{tool:14} {cost.seconds:6.2f} s {cost.megabytes:5.0f} MB")
    results = (
        ("time / Callgrind's", ours.seconds / callgrind.seconds, MOST_OF_CALLGRIND),
        ("time / plain QEMU's", ours.seconds / qemu.seconds, MOST_OF_QEMU),
        ("memory / that of a tenth of the run", ours.megabytes / short.megabytes, MOST_GROWTH),
    )
    for what, ratio, most in results:
        print(f"{what}: {ratio:.2f} (at most {most:.2f}: {'met' if ratio <= most else 'MISSED'})")
    sys.exit(any(ratio > most for _, ratio, most in results))


if __name__ == "__main__":
    main()
