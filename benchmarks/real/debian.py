"""Debian's own programs for other architectures, stepped by the referee under qemu-user."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.referee import ARCHES, Case, score, write_inputs
from benchmarks.referee.corpus import Corpus
from benchmarks.referee.recording.affinity import on_one_core
from benchmarks.referee.recording.debian import Archive
from benchmarks.referee.recording.guest import launch
from benchmarks.referee.recording.recorder import record_guest
from benchmarks.referee.scoring.bench import tallies
from benchmarks.referee.scoring.peers import peer
from benchmarks.referee.scoring.product import read_frames
from benchmarks.referee.scoring.verdict import judge

from .verdicts import WHOLE, Verdict, unspool
from .witnesses import is_root, offset_of

ROWS = {"armhf": "thumb", "arm64": "aarch64", "riscv64": "riscv64"}
CORES = 30
_RELEASE = "trixie"
_PACKAGES = "bash ninja-build openssl perl-base ripgrep sed sqlite3 xz-utils"
_STEPS = 30_000
_KEY = f"-K {'5a' * 32} -iv {'a5' * 16} -in text"
_FILES = {
    "text": "".join(f"{n * n} bottles of {n:x}\n" for n in range(60)),
    "build.ninja": "rule r\n  command = cp $in $out\nbuild a: r text\nbuild b: r a\n",
}


class Run(NamedTuple):
    command: str
    start: str  # the function in which the stepping starts


_RUNS = {
    "bash": Run(
        "bash -c 'f() { echo ${1/a/b} $(($2 * 7)); }; for n in {1..3}; do f banana $n; done'",
        "parse_and_execute",
    ),
    "ninja": Run("ninja -n", "__libc_start_main"),
    "perl": Run(
        """perl -e '%h = map { $_, $_ / 7 } 1..9; eval { die }; print sort grep /3+/, %h'""",
        "perl_run",
    ),
    "rg": Run("rg -j1 '[0-9]+ b' text", "__libc_start_main"),
    "sed": Run("sed -E 's/([0-9]+) (b.*)/\\2 \\1/' text", "__libc_start_main"),
    "sqlite": Run("sqlite3 :memory: 'create table t(a unique, b)'", "sqlite3_prepare_v2"),
    "xz": Run("xz -T1 -1 -c text", "lzma_code"),
    "sha512": Run("openssl dgst -sha512 text", "EVP_DigestUpdate"),
    "sha3": Run("openssl dgst -sha3-256 text", "EVP_DigestUpdate"),
    "aes": Run(f"openssl enc -aes-256-ctr {_KEY}", "EVP_CipherUpdate"),
    "chacha": Run(f"openssl enc -chacha20 {_KEY}", "EVP_CipherUpdate"),
    "p256": Run("openssl ecparam -name prime256v1 -genkey", "EC_POINT_mul"),
}


def _unpack(name: str, sysroot: Path) -> None:
    archive = Archive(sysroot.with_name("apt"), _RELEASE, name)
    archive.unpack(_PACKAGES.split(), sysroot, with_dependencies=True)
    for file, text in _FILES.items():
        (sysroot / file).write_text(text)


def cases(name: str, folder: Path) -> list[Case]:
    row, sysroot, corpus = ROWS[name], folder / "root", Corpus(folder / "corpus")
    if not (sysroot / "text").exists():
        _unpack(name, sysroot)
    for case, (command, start) in _RUNS.items():
        if not corpus.holds(row, case):
            program, *arguments = shlex.split(command)
            (sysroot / "gdb").unlink(missing_ok=True)
            running = launch(ARCHES[row], sysroot, f"/usr/bin/{program}", "", arguments, start)
            with on_one_core(), running as guest:
                record_guest(guest, case, corpus, command, _STEPS)
    return [corpus.load(row, case) for case in _RUNS]


def of_samples(recorded: list[Case], folder: Path) -> Iterator[Verdict]:
    """Whole is exact as far as the stepping saw, and then on to the program's entry point."""
    recording, sysroot, samples = write_inputs(recorded, folder)
    stacks = unspool("script", recording, "--sysroot", sysroot)
    for sample, stack in zip(samples, stacks, strict=True):
        outcome: str = judge(sample.truth, read_frames(stack["frames"])).outcome
        if outcome == "exact":
            last, program = stack["frames"][-1], f"{sysroot}{sample.case.program}"
            rooted = stack["end"] == "outermost" and last["module"] == sample.case.program
            at = offset_of(program, int(last["module_address"], 16)) if rooted else 0
            outcome = WHOLE if rooted and is_root((program, at)) else stack["end"]
        stack["source"] = sample.label
        yield Verdict(outcome, False, stack, [("", address) for address in sample.truth.frames])


def of_cores(recorded: list[Case]) -> tuple[float, float]:
    """The shares that are exact as far as the stepping saw: ours and gdb's."""
    ours = score(recorded, command=[sys.executable, "-m", "unspool"], kind="core", count=CORES)
    (theirs,) = tallies(recorded, peer("gdb"), "core", ["full"], CORES)
    return ours.share("exact"), theirs.share("exact")
