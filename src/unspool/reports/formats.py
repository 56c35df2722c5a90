"""The formats that a profile is written in, and the file names that imply them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unspool.errors import UnspoolError
from unspool.reports import exports, writers
from unspool.reports.request import Request
from unspool.sources.recording import Recording


class Format(NamedTuple):
    """A writer imports what it needs, and opens its output before the first sample.

    It may return lines that tell the user what it wrote.
    """

    suffixes: tuple[str, ...]
    writer: Callable[[Recording, Request], list[str] | None]
    has_load_addresses: bool = False
    needs_unwinding: bool = False  # it holds the mappings or the binaries, and not only frames

    def write(self, recording: Recording, request: Request) -> list[str]:
        """Returns the lines that a command prints before its summary."""
        if not self.has_load_addresses:
            recording.ignore_load_addresses()
        if not request.verbose:
            return self.writer(recording, request) or []
        from unspool.reports.processes import ProcessTable

        table = ProcessTable(recording.sampled("--verbose"))
        recording.profile.whole.watchers.append(table.take)
        return [*(self.writer(recording, request) or []), *table.lines("pid / sample counts")]


FORMATS = {
    "top": Format((".txt",), writers.write_top),
    "folded": Format((".folded", ".collapsed"), writers.write_folded),
    "html": Format((".html", ".htm"), writers.write_html),
    "svg": Format((".svg",), writers.write_svg),
    "pprof": Format((".pb.gz", ".pprof"), exports.write_pprof),
    "firefox": Format((".json", ".json.gz"), exports.write_firefox),
    "callgrind": Format((".callgrind",), exports.write_callgrind),
    "gmon": Format((), exports.write_gmon, needs_unwinding=True),
    "perf": Format(
        (".data", ".perf"), writers.write_perf, has_load_addresses=True, needs_unwinding=True
    ),
}
SUFFIXES = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}


def check_for_sum(name: str, kind: str, verbose: bool = False) -> None:
    """Refuses what cannot be made of the sum of several recordings."""
    if verbose or FORMATS[kind].needs_unwinding:
        wish = "--verbose" if verbose else f"the {kind} format"
        advice = "leave it out" if verbose else "choose another, such as pprof"
        cause = f"{wish} needs the samples of one recording, not a sum"
        raise UnspoolError(name, cause, f"give one file, or {advice}")


def implied_format(output: Path | None) -> str | None:
    name = output.name.lower() if output else ""
    by_suffix = (kind for suffix, kind in SUFFIXES.items() if name.endswith(suffix))
    return next(by_suffix, "callgrind" if name.startswith("callgrind.out") else None)
