"""The `gmon` format: a folder with eu-stackprof's three files for each binary."""

import contextlib
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path

from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.errors import UnspoolError
from unspool.modules.locate import Locator
from unspool.outputs.gmon import Hits, exact_hits, gmon_out, hits_by_binary, scale
from unspool.profile.model import INSTRUCTIONS, OFF_CPU, Profile
from unspool.reports.request import Request, first_event
from unspool.sources.recording import Recording
from unspool.writing import writing, writing_bytes

log = logging.getLogger(__name__)

_KEY = attrgetter("event", "stack", "period")
_TICK_NS = 10**6  # so much waiting counts as one sample
_EXACT_WINDOW = 2  # bytes; a count of instructions fills a bucket many times over


def write_gmon(source: Recording, request: Request) -> list[str]:
    """Returns eu-stackprof's table of what was written."""
    recording = source.sampled("the gmon format")
    folder = _folder(request.output or Path())
    counts, periods = defaultdict[str, Counter[int]](Counter), Counter[str]()
    for batch in recording.profile.batches():
        for (event, stack, period), n in Counter(map(_KEY, batch)).items():
            counts[event][stack] += period * n if event == OFF_CPU else n
            periods[event] += period * n
    written: list[Hits] = []
    if counts:
        event = first_event(list(counts), recording, request)
        period = periods[event] / (counts[event].total() or 1)
        if event == OFF_CPU:
            period = _TICK_NS
            counts[event] = +Counter({s: round(ns / period) for s, ns in counts[event].items()})
        rate, unit = scale(event, period)
        found = hits_by_binary(counts[event], recording.profile.stacks, recording.walker.step)
        for hits in (written := _with_build_ids(found)):
            _write(folder, hits, gmon_out(hits, rate, unit), recording.tasks.locator)
    if counts and not written:
        problem = next(filter(None, (m.problem for m in recording.tasks.modules.values())), None)
        advice = str(problem or "record a program that was linked with --build-id")
        raise UnspoolError(recording.name, "no sample lies in a file with a build-id", advice)
    recording.close()
    return list(_table(written))


def write_exact_gmon(
    profile: Profile, binary_of: Callable[[str], Binary | None], locator: Locator, request: Request
) -> list[str]:
    folder = _folder(request.output or Path())
    for hits in (written := _with_build_ids(exact_hits(profile, binary_of))):
        _write(folder, hits, gmon_out(hits, 1, INSTRUCTIONS, _EXACT_WINDOW), locator)
    return list(_table(written))


def _with_build_ids(found: list[Hits]) -> list[Hits]:
    for hits in found:
        if not hits.binary.elf.build_id:
            log.warning("%s has no build-id, so it is left out; link with --build-id", hits.path)
    return [hits for hits in found if hits.binary.elf.build_id]


def _folder(path: Path) -> Path:
    if str(path) == "-":
        raise UnspoolError("standard output", "gmon is a folder of files", "name one")
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"cannot be made a folder ({error.strerror})"
        raise UnspoolError(path, cause, "name another with -o") from error
    return path


def _lasting_path(elf: ElfFile, locator: Locator) -> str | None:
    """None for a file in memory, in an archive, or behind a link in /proc that leads elsewhere."""
    with contextlib.suppress(OSError):
        if elf.path and not locator.archive and elf.path.resolve().samefile(elf.path):
            return str(elf.path.resolve())
    return None


def _write(folder: Path, hits: Hits, profile: Iterator[bytes], locator: Locator) -> None:
    elf, debug = hits.binary.elf, hits.binary.debug
    stem = folder / f"gmon.{elf.build_id}"
    with writing_bytes(Path(f"{stem}.out")) as file:
        file.writelines(profile)
    exe, target = Path(f"{stem}.exe"), _lasting_path(elf, locator)
    try:
        exe.unlink(missing_ok=True)
        if target:
            exe.symlink_to(target)
    except OSError as error:
        raise UnspoolError(exe, str(error.strerror), "name another folder with -o") from error
    if not target:
        with writing_bytes(exe) as file:
            file.write(elf.read(0, elf.size))
    facts = {"buildid": elf.build_id, "mainfile": target or hits.path, "branch-record": False}
    if debug is not elf and (path := _lasting_path(debug, locator)):
        facts["debugfile"] = path
    with writing(Path(f"{stem}.json")) as write:
        write([json.dumps(facts), "\n"])


def _table(written: list[Hits]) -> Iterator[str]:
    yield "=== buildid / sample counts ==="
    for hits in sorted(written, key=lambda hits: hits.binary.elf.build_id or ""):
        yield (
            f"buildid {hits.binary.elf.build_id} ({hits.path}) -- "
            f"received {len(hits.pcs)} distinct pcs, {len(hits.arcs)} callgraph arcs"
        )
    yield "==="
    yield f"TOTAL -- received {len(written)} buildids"
