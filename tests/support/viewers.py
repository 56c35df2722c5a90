"""What other viewers make of an export: the self and total cost of each function, by its name."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .tools import output, profiler_cli, require

Costs = dict[str, tuple[int, int]]


def callgrind_annotate(file: Path, *options: str, cwd: Path | None = None) -> str:
    require("callgrind_annotate")
    command = ["callgrind_annotate", "--threshold=100", "--show-percs=no", *options, file]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def callgrind_rows(
    file: Path, *options: str, cwd: Path | None = None
) -> dict[tuple[str, str], int]:
    """By file and function. The options must leave one event."""
    table = callgrind_annotate(file, "--auto=no", *options, cwd=cwd).partition("file:function")[2]
    rows = re.findall(r"^ *([\d,.]+) +([^:\n]*):(.*?)(?: \[\S*\])?$", table, re.MULTILINE)
    return {(source, name): int(re.sub(r"\D", "", cost) or 0) for cost, source, name in rows}


def callgrind_costs(file: Path, event: str, cwd: Path | None = None) -> Costs:
    """A function has a row for each file that its lines are in. That of its own has its total."""
    options = f"--show={event}", f"--sort={event}"
    own, total = Counter(), Counter()
    for (_, name), cost in callgrind_rows(file, *options, cwd=cwd).items():
        own[name] += cost
    for (_, name), cost in callgrind_rows(file, "--inclusive=yes", *options, cwd=cwd).items():
        total[name] = max(total[name], cost)
    return {name: (own[name], cost) for name, cost in total.items() if cost}


def callgrind_calls(file: Path) -> dict[tuple[str, str], int]:
    """By caller and callee."""
    calls, caller = Counter(), None
    for line in callgrind_annotate(file, "--auto=no", "--tree=calling").splitlines():
        if found := re.search(r" \*  [^:]*:(\S+)", line):
            caller = found[1]
        elif found := re.search(r" >   [^:]*:(\S+) \(([\d,]+)x\)", line):
            calls[caller, found[1]] += int(found[2].replace(",", ""))
    return dict(calls)


def pprof(file: Path, *options: str) -> str:
    require("go")
    return output("go", "tool", "pprof", *options, file)


def pprof_costs(file: Path, *options: str) -> Costs:
    table = pprof(file, "-top", "-nodefraction=0", "-nodecount=100000", *options)
    row = r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+%  (.*?)(?: \((?:partial-)?inline\))?$"
    rows = re.findall(row, table, re.MULTILINE)
    return {name: (int(own), int(total)) for own, total, name in rows if int(total)}


@contextlib.contextmanager
def firefox_profiler(file: Path) -> Iterator[Callable[..., Any]]:
    """Gives a function that runs one of profiler-cli's commands on the file."""
    program = profiler_cli()
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short

        def run(*arguments: object) -> subprocess.CompletedProcess[str]:
            command = [program, *map(str, arguments), "--session", "test"]
            environment = os.environ | {"PROFILER_CLI_SESSION_DIR": folder}
            return subprocess.run(command, capture_output=True, text=True, env=environment)

        def ask(*arguments: object) -> Any:
            done = run(*arguments, "--json")
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)

        try:
            loading = run("load", file)
            # It gives its daemon half a second to start, which a busy machine does not keep to.
            assert not loading.returncode or "still starting" in loading.stderr, loading.stderr
            patience = time.monotonic() + 60
            while loading.returncode and time.monotonic() < patience:
                loading = run("status")
            yield ask
        finally:
            run("stop")


def firefox_costs(ask: Callable[..., Any], thread: dict[str, Any]) -> Costs:
    handle = thread["threadHandle"]
    functions = ask("thread", "functions", "--limit", 0, "--thread", handle)["functions"]
    assert len({function["name"] for function in functions}) == len(functions)
    return {f["name"]: (f["selfSamples"], f["totalSamples"]) for f in functions}
