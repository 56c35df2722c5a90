"""The scoring loop, shared by unspool and its peers."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..corpus import Case
from ..inputs.callchain import kernel_chain
from ..inputs.files import write_capture, write_cores, write_perf_data
from ..inputs.levels import write_sysroot
from ..inputs.samples import InputKind, Sample, choose, replay
from .tally import Tally
from .verdict import Answer, Frame

Cores = list[tuple[Sample, Path]]
# Both take the sysroot first and give one answer a sample.
CoreUnwinder = Callable[[Path, Cores], Iterable[Answer]]
PerfUnwinder = Callable[[Path, Path, list[Sample]], Iterable[Answer]]

DEFAULT_CORES = 50
_CORES_AT_ONCE = 250


@dataclass(frozen=True)
class Unwinder:
    core: CoreUnwinder | None = None
    perf: PerfUnwinder | None = None
    shows_tail_calls: bool = False
    sysprof: PerfUnwinder | None = None

    def judges_tail_calls(self, cases: list[Case], kind: InputKind) -> bool:
        """The filter's chains hold only addresses."""
        return self.shows_tail_calls and kind != "sysprof" and all(case.hops for case in cases)


def score_raw_chains(cases: list[Case], count: int | None = None, seed: int = 0) -> Tally:
    """Scores the kernel's call chains as they are, under the level name "raw"."""
    arch = cases[0].arch
    tally = Tally(arch.name, "raw")
    for sample, snapshot in replay(choose(cases, "callchain", count, seed)):
        chain = kernel_chain(arch, snapshot)
        tally.add(sample, [Frame(address & arch.code_mask, "callchain") for address in chain])
    return tally


def _core_answers(
    unwind: CoreUnwinder, sysroot: Path, pending: Iterator[tuple[Sample, Path]], keep: bool
) -> Iterator[Answer]:
    while cores := list(islice(pending, _CORES_AT_ONCE)):
        yield from unwind(sysroot, cores)
        if not keep:
            for _, path in cores:
                path.unlink()


def tallies(
    cases: list[Case],
    unwinder: Unwinder,
    kind: InputKind,
    levels: Sequence[str],
    count: int | None = None,
    seed: int = 0,
    keep: Path | None = None,
) -> Iterator[Tally]:
    """Scores cases of one row at each level."""
    arch = cases[0].arch.name
    samples = choose(cases, kind, count or (DEFAULT_CORES if kind == "core" else None), seed)
    tail_calls = unwinder.judges_tail_calls(cases, kind)
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as root:
        folder = Path(root).resolve() / arch
        folder.mkdir(parents=True, exist_ok=True)
        if kind == "sysprof":
            write_capture(samples, folder / "capture.syscap")
        elif kind != "core":
            write_perf_data(samples, folder / "perf.data", chains=kind == "callchain")
        for level in levels:
            sysroot, tally = folder / level / "sysroot", Tally(arch, level, tail_calls)
            binaries = write_sysroot(cases, level, sysroot)
            answers: Iterable[Answer]
            if kind == "core" and unwinder.core:
                pending = write_cores(samples, binaries, folder / level / "cores")
                answers = _core_answers(unwinder.core, sysroot, pending, bool(keep))
            elif kind == "sysprof" and unwinder.sysprof:
                answers = unwinder.sysprof(sysroot, folder / "capture.syscap", samples)
            elif kind in ("perf", "callchain") and unwinder.perf:
                answers = unwinder.perf(sysroot, folder / "perf.data", samples)
            else:
                raise ValueError(f"this unwinder takes no {kind} input")
            for sample, answer in zip(samples, answers, strict=True):
                tally.add(sample, answer)
            yield tally
