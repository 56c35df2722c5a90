"""Builds unspool with AddressSanitizer, and fuzzes it."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import atheris
import click

from fuzz.targets import NAMES, target

_TOP = Path(__file__).resolve().parents[1]
_BUILD = _TOP / "build/fuzz"
_LIMITS = "-timeout=20", "-rss_limit_mb=2048"


def _build() -> None:
    flags = "-fsanitize=address,fuzzer-no-link -fno-omit-frame-pointer"
    compiler = {"CC": "clang", "LDSHARED": "clang -shared", "CFLAGS": flags}
    command = ["setup.py", "-q", "build", "--build-base", _BUILD, "--build-lib", _BUILD / "lib"]
    subprocess.run([sys.executable, *command], cwd=_TOP, env=os.environ | compiler, check=True)


def _engine(name: str, *arguments: object) -> int:
    folder = _BUILD / name
    environment = {
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2:quarantine_size_mb=64",
        "PYTHONMALLOC": "malloc",  # Python's own allocator would hide an overflow
        "PYTHONPATH": f"{_BUILD / 'lib'}:{_TOP}",
        "HOME": os.devnull,  # so there is no cache
    }
    command = [sys.executable, "-m", "fuzz.engine", name, folder, *_LIMITS, *arguments]
    with (folder / "log").open("ab") as log:
        return subprocess.call(list(map(str, command)), env=environment, stdout=log, stderr=log)


def _fuzz(name: str, minutes: float) -> list[Path]:
    """Earlier findings join the corpus, so those that still fail are found again."""
    folder = _BUILD / name
    corpus, findings = folder / "corpus", folder / "findings"
    corpus.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(folder / "sysroot", ignore_errors=True)
    for number, seed in enumerate(target(name).seeds(folder)):
        (corpus / f"seed-{number}").write_bytes(seed)
    if findings.exists():
        shutil.copytree(findings, folder / "earlier", dirs_exist_ok=True)
        shutil.rmtree(findings)
    findings.mkdir()
    (folder / "log").write_text("")
    start, before = time.monotonic(), sum(os.times()[2:4])
    options = f"-artifact_prefix={findings}/", "-print_final_stats=1", "-report_slow_units=20"
    for earlier in sorted(folder.glob("earlier/*")):
        if _engine(name, *options, earlier):
            shutil.copy(earlier, findings)
    end = time.monotonic() + 60 * minutes
    while (left := round(end - time.monotonic())) > 0:
        known = set(findings.iterdir())
        failed = _engine(name, *options, f"-max_total_time={left}", corpus)
        if failed and known == set(findings.iterdir()):
            raise click.ClickException(f"the fuzzer cannot go on; see {folder / 'log'}")
    counts = re.findall(rb"number_of_executed_units: (\d+)", (folder / "log").read_bytes())
    found = sorted(findings.iterdir())
    click.echo(
        f"{name}: {time.monotonic() - start:.0f} s, {sum(os.times()[2:4]) - before:.0f} s of CPU, "
        f"{sum(map(int, counts)):,} inputs, {len(found)} findings"
    )
    return found


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, type=click.Choice(NAMES))
@click.option("--minutes", default=10.0, help="For each target. 0 only replays its findings.")
def main(targets: tuple[str, ...], minutes: float) -> None:
    _build()
    if found := [path for name in targets or NAMES for path in _fuzz(name, minutes)]:
        sys.exit("\n".join([*map(str, found), "The log beside each folder has the reports."]))


if __name__ == "__main__":
    main()
