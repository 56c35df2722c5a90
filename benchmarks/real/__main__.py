"""Scores unspool, perf and gdb on real programs: python -m benchmarks.real [PROGRAM...]."""

import argparse
from collections import Counter, defaultdict
from itertools import takewhile
from pathlib import Path
from typing import Any

from . import debian, native, verdicts
from .verdicts import TRUE_REASON, WHOLE, Verdict

_SHOWN = 6  # frames, at each end of a stack
_KEPT = Path(__file__).resolve().parents[2] / "build" / "real"


def _cells(found: list[Verdict]) -> list[str]:
    """How many there are; the shares that are whole, end with a true reason, and the peer's."""
    outcomes = Counter(verdict.outcome for verdict in found)
    counts = outcomes[WHOLE], outcomes[TRUE_REASON], sum(v.peer_is_whole for v in found)
    return [f"{len(found):,}", *(f"{100 * count / len(found):.1f}" for count in counts)]


def _label(frame: dict[str, Any]) -> str:
    return f"{frame['function'] or frame['module']}"[:80]


def _show_misses(found: list[Verdict], most: int) -> None:
    kinds = defaultdict[tuple[str, str], list[Verdict]](list)
    for verdict in found:
        if verdict.outcome not in (WHOLE, TRUE_REASON):
            frames = verdict.stack["frames"]
            trusted = list(takewhile(lambda frame: frame["method"] != "scan", frames))
            kinds[verdict.outcome, _label(trusted[-1])].append(verdict)
    for (outcome, _), alike in sorted(kinds.items(), key=lambda kind: -len(kind[1]))[:most]:
        stack, peer = alike[0].stack, alike[0].peer
        print(f"  {len(alike)} {outcome}: {stack['source']} {stack['time_ns'] or stack['tid']}")
        frames = verdicts.real_frames(stack)
        for frame in frames[:_SHOWN] + frames[_SHOWN:][-_SHOWN:]:
            print(
                "     ", frame["module_address"] or frame["address"], frame["method"], _label(frame)
            )
        print("      peer:", *(f"{at:x}" for _, at in peer[:30]))


def _row(name: str, folder: Path, cores: bool) -> tuple[list[str], list[list[Verdict]]]:
    if name in debian.ROWS:
        cases = debian.cases(name, folder)
        samples = list(debian.of_samples(cases, folder))
        shares = debian.of_cores(cases) if cores else ()
        return [*_cells(samples)[:2], *(f"{100 * share:.0f}" for share in shares)], [samples]
    program = native.PROGRAMS[name]
    native.prepare(program, folder)
    samples = list(verdicts.of_samples(program, folder))
    if not cores:
        return _cells(samples), [samples]
    threads = list(verdicts.of_cores(program, folder))
    count, whole, _, peer = _cells(threads)  # a core holds every stack, so no reason is true
    return [*_cells(samples), count, whole, peer], [samples, threads]


def main() -> None:
    rows = [*native.PROGRAMS, *debian.ROWS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=" ".join(rows))
    parser.add_argument("--keep", type=Path, default=_KEPT, help="where recordings are kept")
    parser.add_argument("--show-misses", type=int, default=0, metavar="N", help="N kinds a row")
    parser.add_argument("--no-cores", action="store_true", help="score only the samples")
    options = parser.parse_args()
    for name in options.names or rows:
        cells, groups = _row(name, options.keep.resolve() / name, not options.no_cores)
        print("|", " | ".join([name, *cells]), "|", flush=True)
        for group in groups:
            _show_misses(group, options.show_misses)


if __name__ == "__main__":
    main()
