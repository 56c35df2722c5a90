"""Runs unspool on the inputs and reads its JSON Lines."""

import json
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..corpus import Case
from ..errors import RefereeError
from ..inputs.samples import InputKind, Sample
from ..inputs.sysprof import chains_in
from .bench import Cores, Unwinder, tallies
from .tally import Tally
from .verdict import Answer, Frame, TailCall

DEFAULT_TIMEOUT = 1800.0
# Runs unspool with these arguments and this standard input, for at most so many seconds.
Runner = Callable[[list[str], bytes, float], subprocess.CompletedProcess[bytes]]


class Ended(NamedTuple):
    frames: list[Frame]
    end: str


def read_frames(objects: list[dict[str, Any]]) -> list[Frame]:
    """The real frames of one printed stack, each with the tail calls that follow it."""
    frames: list[Frame] = []
    for found in objects:
        kind = found.get("kind")
        if kind == "tail-call" and frames:
            start = found.get("function_address")
            call = TailCall(found.get("module"), start and int(start, 16), found.get("function"))
            frames[-1] = frames[-1]._replace(tail_calls=(*frames[-1].tail_calls, call))
        elif kind not in ("inline", "tail-call", "kernel"):
            frames.append(Frame(int(found["address"], 16), found.get("method", "")))
    return frames


@dataclass
class Product:
    command: Sequence[str] | Runner
    arguments: Sequence[str] = ()  # go after the verb
    timeout: float = DEFAULT_TIMEOUT
    faults: list[str] = field(default_factory=list)  # one for each run that failed

    def __post_init__(self) -> None:
        if not callable(self.command) and not (self.command and shutil.which(self.command[0])):
            raise RefereeError(f"cannot run {' '.join(self.command)!r}")

    @property
    def unwinder(self) -> Unwinder:
        return Unwinder(self._core, self._perf, shows_tail_calls=True, sysprof=self._sysprof)

    def _fault(self, path: Path, message: str) -> dict[int, Answer]:
        """A run that fails has answered nothing."""
        self.faults.append(f"{path.parent.name}/{path.name}: {message}")
        return {}

    def _run(self, arguments: list[str]) -> subprocess.CompletedProcess[bytes]:
        if callable(self.command):
            return self.command(arguments, b"", self.timeout)
        command = [*self.command, *arguments]
        return subprocess.run(command, capture_output=True, timeout=self.timeout)

    def _output(self, verb: str, sysroot: Path, path: Path, *before_path: str) -> bytes:
        arguments = [verb, *self.arguments, "--sysroot", str(sysroot), *before_path, str(path)]
        try:
            done = self._run(arguments)
        except subprocess.TimeoutExpired:
            self._fault(path, f"no answer in {self.timeout:g} s")
            return b""
        if done.returncode:
            stderr = done.stderr.decode(errors="replace")[-2000:]
            self._fault(path, f"exit status {done.returncode}\n{stderr}")
            return b""
        return done.stdout

    def _ask(self, verb: str, sysroot: Path, path: Path, key: str) -> dict[int, Answer]:
        """The stacks by their key field."""
        answers: dict[int, Answer] = {}
        for line in self._output(verb, sysroot, path, "--json").splitlines():
            try:
                stack = json.loads(line)
                frames = read_frames(stack["frames"])
                answers[stack[key]] = None if stack[key] in answers else frames
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                return self._fault(path, f"{error!r} in the line {line[:200]!r}")
        return answers

    def ended(self, sysroot: Path, path: Path) -> dict[int, Ended]:
        """The stacks of a perf.data with their end reasons, by time."""
        stacks = map(json.loads, self._output("script", sysroot, path, "--json").splitlines())
        return {each["time_ns"]: Ended(read_frames(each["frames"]), each["end"]) for each in stacks}

    def _perf(self, sysroot: Path, path: Path, samples: list[Sample]) -> list[Answer]:
        answers = self._ask("script", sysroot, path, "time_ns")
        return [answers.get(sample.time_ns) for sample in samples]

    def _sysprof(self, sysroot: Path, path: Path, samples: list[Sample]) -> list[Answer]:
        answers: dict[int, Answer] = {}
        for chain in chains_in(self._output("sysprof", sysroot, path, "--input")):
            frames = [Frame(address, "") for address in chain.addresses]
            answers[chain.time] = None if chain.time in answers else frames
        return [answers.get(sample.time_ns) for sample in samples]

    def _core(self, sysroot: Path, cores: Cores) -> list[Answer]:
        return [self._ask("stack", sysroot, path, "tid").get(sample.pid) for sample, path in cores]


def score(
    cases: list[Case],
    level: str = "full",
    command: Sequence[str] | Runner = ("unspool",),
    arguments: Sequence[str] = (),
    *,
    kind: InputKind = "perf",
    count: int | None = None,
    seed: int = 0,
    keep: Path | None = None,
) -> Tally:
    """Scores cases of one row. Raises RefereeError if a run of the command fails."""
    product = Product(command, arguments)
    (tally,) = tallies(cases, product.unwinder, kind, [level], count, seed, keep)
    if product.faults:
        raise RefereeError(product.faults[0])
    return tally
