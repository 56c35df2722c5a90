"""Writes chosen samples as perf.data files, Sysprof captures and cores."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..corpus import Case, Snapshot
from .callchain import kernel_chain
from .corefile import core
from .levels import Binary, write_sysroot
from .perfdata import PerfWriter
from .samples import Sample, choose, replay
from .sysprof import CaptureWriter


class Inputs(NamedTuple):
    perf_data: Path
    sysroot: Path
    samples: list[Sample]  # in the file's order


def stack_of(case: Case, snapshot: Snapshot) -> bytes:
    return bytes(snapshot.memory[case.stack][snapshot.registers[case.arch.sp] - case.stack :])


def write_perf_data(samples: list[Sample], path: Path, *, chains: bool = False) -> None:
    """One file for one architecture, in which each case is a process."""
    arch = samples[0].case.arch
    with path.open("wb") as file:
        writer, pid = PerfWriter(file, arch, chains=chains), 0
        for sample, snapshot in replay(samples):
            case = sample.case
            if sample.pid != pid:
                pid = sample.pid
                writer.add_process(pid, pid * 10**9, case.name, case.mappings, case.stack)
            if chains:
                writer.add_chain(pid, sample.time_ns, kernel_chain(arch, snapshot))
            else:
                writer.add_sample(pid, sample.time_ns, snapshot.registers, stack_of(case, snapshot))
        writer.finish()


def write_capture(samples: list[Sample], path: Path) -> None:
    """The same as a Sysprof capture of stack copies."""
    with path.open("wb") as file:
        writer, pid = CaptureWriter(file, samples[0].case.arch), 0
        for sample, snapshot in replay(samples):
            case = sample.case
            if sample.pid != pid:
                pid = sample.pid
                writer.add_process(pid, case.name)
                for start, end, _, name, offset in case.mappings:
                    if name:
                        writer.add_map(pid, start, end, offset, name)
            writer.add_sample(pid, sample.time_ns, snapshot.registers, stack_of(case, snapshot))


def write_cores(
    samples: list[Sample], binaries: dict[str, Binary], folder: Path
) -> Iterator[tuple[Sample, Path]]:
    """One core a sample, each written when it is asked for."""
    folder.mkdir(parents=True, exist_ok=True)
    for sample, snapshot in replay(samples):
        path = folder / f"{sample.label}.core"
        path.write_bytes(core(sample.case, snapshot, binaries, sample.pid))
        yield sample, path


def write_inputs(
    cases: list[Case],
    folder: Path,
    level: str = "full",
    *,
    chains: bool = False,
    count: int | None = None,
    seed: int = 0,
) -> Inputs:
    """Writes folder/perf.data and folder/sysroot for cases of one row."""
    inputs = Inputs(folder / "perf.data", folder / "sysroot", choose(cases, "perf", count, seed))
    write_sysroot(cases, level, inputs.sysroot)
    write_perf_data(inputs.samples, inputs.perf_data, chains=chains)
    return inputs
