"""The gate's fixed sample: recordings of the referee's suites, cut down so that they can be kept.

To step them would take minutes, and another compiler would give other code. Each row's archive
holds its programs and the first visit to each of their instructions. Debian's libraries are too
large to keep, so a stack that goes through one is left out.
"""

import io
import lzma
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import referee
from benchmarks.referee.corpus import Corpus
from benchmarks.referee.recording.prune import without
from benchmarks.referee.recording.recorder import differences
from tests.support.tools import binutil, output

_FOLDER = Path(__file__).with_name("sample")
_SUITE_OF = {
    "shapes-clang-O2": "core",
    "shapes-gcc-O2": "core",
    "shapes-gcc-Os": "core",
    "throw-gcc-O2": "core",
    "interpreter-gcc-O2": "unseen",
    "router-clang-Os": "unseen",
    "store-gcc-O2-hardened": "unseen",
}


def _first_visits(case: referee.Case) -> referee.Case:
    """Only those whose whole stack is in the program."""
    case = replace(case, modules=case.modules[:1])
    first: dict[int, int] = {}
    for number, record in enumerate(case.records):
        if all(case.module_at(address) for address in record.truth.frames):
            first.setdefault(record.truth.frames[0], number)
    return without(case, set(range(len(case.records))) - set(first.values()))


def _with_stacks_alone(case: referee.Case) -> referee.Case:
    """Of memory, a perf.data holds only the stack from the stack pointer up."""
    records, known = [], bytes(len(next(case.snapshots()).memory[case.stack]))
    for record, snapshot in zip(case.records, case.snapshots(), strict=True):
        unused = snapshot.registers[case.arch.sp] - case.stack
        stack = known[:unused] + snapshot.memory[case.stack][unused:]
        writes = [(case.stack, at, data.hex()) for at, data in differences(known, stack)]
        records.append(record._replace(writes=writes))
        known = stack
    return replace(case, records=records)


def _without_source_lines(case: referee.Case) -> bytes:
    """The program. Its symbols and unwind tables stay."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(case.corpus.file(case.modules[0].digest))
        objcopy = binutil(case.arch.name, "objcopy")
        output(objcopy, "--strip-debug", "--keep-section=.debug_frame", file.name)
        return Path(file.name).read_bytes()


def make(row: str) -> None:
    """Writes the row's archive, first recording what it needs."""
    programs, recordings = {}, {}
    for name, suite in _SUITE_OF.items():
        for case in referee.suite_cases(suite, row, matching=name):
            if case.name == name:
                programs[name] = _without_source_lines(case)
                recordings[f"{name}.json"] = _with_stacks_alone(_first_visits(case)).as_json()
    _FOLDER.mkdir(exist_ok=True)
    with tarfile.open(_FOLDER / f"{row}.tar.xz", "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        for name, data in (programs | recordings).items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def cases(row: str, folder: Path) -> list[referee.Case]:
    """The row's cases. Their programs are unpacked into folder."""
    with tarfile.open(_FOLDER / f"{row}.tar.xz") as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    corpus, found = Corpus(folder), []
    for name, program in members.items():
        if recording := members.get(f"{name}.json"):
            case = corpus.from_json(row, name, recording)
            case.modules[0] = case.modules[0]._replace(digest=corpus.add_file(program))
            found.append(case)
    return found
