"""Programs to profile, and recordings of them. Each function writes the file that it is given."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import referee
from benchmarks.measuring import Command
from benchmarks.referee.inputs.files import write_perf_data

FREQUENCY = 8000

WORKLOAD = """
import ast, collections, difflib, inspect, json, pickle, re, sys, time, zlib

def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

text = inspect.getsource(difflib)
while time.process_time() < float(sys.argv[1]):
    compile(ast.parse(text), "difflib", "exec")
    counts = collections.Counter(re.findall(r"\\w+", text))
    rows = json.loads(json.dumps(sorted(counts.items(), key=lambda row: row[::-1]), indent=1))
    pickle.loads(zlib.decompress(zlib.compress(pickle.dumps(rows))))
    difflib.SequenceMatcher(None, text[:3000], text[500:3500]).ratio()
    fibonacci(24)
"""
TEMPLATES = """
#include <future>
#include <iostream>
#include <map>
#include <regex>
#include <variant>
int main(int, char **arguments) {
    std::regex pattern(arguments[1]);
    std::map<std::string, std::variant<int, std::string, double>> found;
    std::smatch match;
    for (std::string line; getline(std::cin, line);)
        if (std::regex_search(line, match, pattern))
            found[match[0]] = std::regex_replace(line, pattern, "x");
    std::cout << std::async([&] { return found.size(); }).get();
}
"""
_REGEX = """
#include <regex>
int main(int, char **arguments) {
    return std::regex_search(arguments[2], std::regex(arguments[1]));
}
"""


def _record(path: Path, command: list[str], *options: str, frequency: int = FREQUENCY) -> None:
    perf = f"perf record -q -e cpu-clock -F {frequency} --call-graph dwarf -m 1024 -N"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "regex.cpp").write_text(_REGEX)
        Path(folder, "small.c").write_text("int twice(int n) { return 2 * n; }")
        subprocess.run(
            [*perf.split(), *options, "-o", path, "--", *command], cwd=folder, check=True
        )


def samply(recording: Path, output: Path) -> Command:
    """The peer's command, which writes a compressed Firefox profile."""
    return ["samply", "import", "--save-only", "--unstable-presymbolicate", "-o", output, recording]


def cpython(path: Path, samples: int, *options: str) -> None:
    _record(path, [sys.executable, "-c", WORKLOAD, str(samples / FREQUENCY)], *options)


def compiler(path: Path) -> None:
    """clang is C++, of which some 200 MB are mapped."""
    _record(path, ["clang++", "-O2", "-c", "regex.cpp"], frequency=FREQUENCY // 2)


def parallel_build(path: Path) -> None:
    """The whole system, while 3,000 short processes run."""
    build = "seq 1000 | xargs -P 4 -I N gcc -O2 -c small.c -o N.o"
    _record(path, ["sh", "-c", build], "--all-cpus", frequency=FREQUENCY // 2)


def arm(path: Path, times: int) -> int:
    """Every instruction of the referee's Thumb programs, `times` over. Returns their frames.

    Each level's sysroot is put beside it, under the level's name.
    """
    cases = referee.suite_cases("core", "thumb", matching="O2")
    for level in ("full", "notables"):
        samples = referee.write_inputs(cases, path.with_name(level), level).samples
    write_perf_data(samples * times, path)
    return times * sum(len(sample.truth.frames) for sample in samples)
