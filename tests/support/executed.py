"""Programs stepped under qemu-user: unspool's stack beside the true one, at each instruction."""

import re
import tempfile
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from benchmarks import referee
from benchmarks.referee.inputs.samples import Sample
from benchmarks.referee.recording.suites import default_corpus
from benchmarks.referee.scoring.product import read_frames

from .command import Stack, script
from .tools import require_row

_PROGRAMS = Path(__file__).resolve().parents[1] / "programs"


@lru_cache(maxsize=20_000)  # the samples of one module's fixture, which each test looks through
def _true_functions(sample: Sample) -> list[str | None]:
    case, names = sample.case, []
    for depth, address in enumerate(sample.truth.frames):
        module = case.module_at(address)
        function = module and case.symbols(module).at(address - module.bias - bool(depth))
        names.append(function and function.name)
    return names


class Unwound(NamedTuple):
    sample: Sample
    stack: Stack

    @property
    def true_functions(self) -> list[str | None]:
        """Innermost first, as far as main, by the symbols that the files were built with."""
        return _true_functions(self.sample)

    @property
    def in_program(self) -> bool:
        case = self.sample.case
        return case.module_at(self.sample.truth.frames[0]) == case.modules[0]


def stepped(
    source: str, row: str, flags: str = "-O2", *, clang: bool = False, lazy: bool = False
) -> referee.Case:
    """A file of tests/programs. Its recording is kept until it, or its toolchain, changes."""
    require_row(row, clang=clang, cxx=source.endswith(".cpp"))
    name = re.sub(r"\W+", "-", f"{source} {'clang' if clang else 'gcc'} {flags}{' lazy' * lazy}")
    link = "" if lazy or row == "riscv32" else "-Wl,-z,now"
    return referee.record_program(
        _PROGRAMS / source, row, default_corpus("tests"), flags, link=link, clang=clang, name=name
    )


def unwind(
    cases: Sequence[referee.Case], level: str, *arguments: str, chains: bool = False
) -> list[Unwound]:
    with tempfile.TemporaryDirectory() as folder:
        inputs = referee.write_inputs(list(cases), Path(folder), level, chains=chains)
        stacks = script(inputs.perf_data, "--sysroot", inputs.sysroot, "--no-inline", *arguments)
    return [Unwound(*pair) for pair in zip(inputs.samples, stacks, strict=True)]


def under(function: str, unwound: Iterable[Unwound]) -> list[Unwound]:
    """The samples that were taken while `function` was on the stack."""
    return [each for each in unwound if function in each.true_functions]


def tally(unwound: Sequence[Unwound]) -> referee.Tally:
    counted = referee.Tally(unwound[0].sample.case.arch.name, "", judges_tail_calls=True)
    for sample, stack in unwound:
        counted.add(sample, read_frames(stack["frames"]))
    return counted


def assert_exact(unwound: Sequence[Unwound]) -> None:
    """Every stack is the one that ran, with no tail call that did not."""
    assert unwound
    counted = tally(unwound)
    right = not counted.failures and not counted.inventions
    assert right, f"{len(counted.failures)} of {len(unwound)}\n{referee.as_text(counted, 3)}"
