"""Runs the commands on damaged copies of INPUTS, under a cap of 2 GB and 20 s of CPU.

An input is a recording, a dump, an archive or a saved profile. If a folder named sysroot lies
beside it, that is used, and in every third trial the damage goes to one of its ELF files.
"""

import gzip
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import click

from tests.support.damage import capped, damaged_copy, telling_spans
from unspool.sources.dump.opening import is_dump

_FOLDER = Path(__file__).resolve().parents[1] / "build/damage"
_FOR_DUMPS = ("stack", "stack --json", "stack --group", "stack --registers --disassemble")
_FOR_PROFILES = tuple(f"report --format {f}" for f in ("top", "html", "svg", "pprof", "callgrind"))
_FOR_RECORDINGS = (
    "script",
    "script --json",
    "report --format firefox",
    "report --format perf",
    *_FOR_PROFILES,
)


def _commands(data: bytes) -> tuple[str, ...]:
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    if b"\0" not in data[:512] and not is_dump(data):
        return _FOR_PROFILES
    return _FOR_DUMPS if is_dump(data) or b'"kind": "dump"' in data else _FOR_RECORDINGS


def _is_elf(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and path.read_bytes().startswith(b"\x7fELF")


def _prepare(source: Path, dice: random.Random, folder: Path) -> tuple[str, list[object]]:
    """Says what was damaged, and gives the command."""
    victim = Path(shutil.copy(source, folder / "input"))
    command: list[object] = [*dice.choice(_commands(source.read_bytes())).split(), victim]
    if (sysroot := source.parent / "sysroot").is_dir():
        if dice.random() < 1 / 3:
            sysroot = shutil.copytree(sysroot, folder / "sysroot", symlinks=True)
            victim = dice.choice(sorted(filter(_is_elf, sysroot.rglob("*"))))
        command += ["--sysroot", sysroot]
    data = victim.read_bytes()
    victim.unlink()  # it may be read-only
    victim.write_bytes(damaged_copy(data, dice, telling_spans(data)))
    return "input" if victim.parent == folder else "binary", [*command, "-o", folder / "output"]


@click.command(help=__doc__)
@click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=1000, help="How many trials.")
@click.option("--first", default=0, help="The number of the first trial, which is its seed.")
def main(inputs: tuple[Path, ...], count: int, first: int) -> None:
    os.environ["XDG_CACHE_HOME"] = str(_FOLDER / "cache")
    os.environ.pop("DEBUGINFOD_URLS", None)
    outcomes, longest = Counter[str](), (0.0, first)
    for trial in range(first, first + count):
        source, folder = inputs[trial % len(inputs)], _FOLDER / str(trial)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        damaged, command = _prepare(source, random.Random(trial), folder)
        before = time.monotonic()
        try:
            outcomes[f"damaged {damaged}, {('read', 'refused')[capped(*command).returncode]}"] += 1
            shutil.rmtree(folder)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            outcomes["failed"] += 1
            click.echo(f"{source}: unspool {' '.join(map(str, command))}\n{error}")
        longest = max(longest, (time.monotonic() - before, trial))
    click.echo("; ".join(f"{outcome}: {n}" for outcome, n in sorted(outcomes.items())))
    click.echo(f"{outcomes['failed']} of {count} failed")
    click.echo("trial {1} took longest: {0:.1f} s".format(*longest))
    sys.exit(outcomes["failed"] > 0)


if __name__ == "__main__":
    main()
