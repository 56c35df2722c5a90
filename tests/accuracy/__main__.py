"""Remakes what the accuracy tests keep: python -m tests.accuracy {sample,misses}."""

import argparse

from benchmarks import referee
from benchmarks.referee.recording.recipes import SUITES
from benchmarks.referee.scoring.report import heading

from . import misses, sample, scoring


def _remake_sample(options: argparse.Namespace) -> None:
    for row in options.arch:
        sample.make(row)


def _list_misses(options: argparse.Namespace) -> None:
    print(heading(True))
    for row in options.arch:
        tallies = scoring.of_row(options.suite, row)
        print(*map(referee.as_text, tallies), sep="\n", flush=True)
        misses.replace_known(options.suite, row, misses.found_in(tallies))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.accuracy")
    commands = parser.add_subparsers(required=True)
    remake = commands.add_parser("sample", help="cut the gate's sample from the suites again")
    remake.set_defaults(run=_remake_sample)
    listing = commands.add_parser("misses", help="score a suite, and list its misses as known")
    listing.set_defaults(run=_list_misses)
    listing.add_argument("suite", choices=("sample", *SUITES))
    for command in remake, listing:
        rows = list(referee.ARCHES)
        command.add_argument("--arch", nargs="+", choices=rows, default=rows, help="default: all")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
