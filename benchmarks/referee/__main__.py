"""The command line: python -m benchmarks.referee {record,score,damaged,peers}."""

import argparse
import json
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from .arches import ARCHES
from .corpus import Case
from .errors import RefereeError
from .inputs.damage import DAMAGES
from .inputs.levels import LEVELS
from .inputs.samples import INPUT_KINDS, InputKind
from .recording.recipes import SUITES
from .recording.suites import suite_cases, suite_in
from .scoring import damaged
from .scoring.bench import DEFAULT_CORES, Unwinder, score_raw_chains, tallies
from .scoring.peers import PEERS, peer, with_tables
from .scoring.product import DEFAULT_TIMEOUT, Product
from .scoring.report import as_json, as_text, heading
from .scoring.tally import Tally


def _rows(options: argparse.Namespace, force: bool = False) -> Iterator[list[Case]]:
    suite = options.suite or (options.corpus and suite_in(options.corpus)) or "core"
    found = False
    for arch in options.arch or ARCHES:
        cases = suite_cases(suite, arch, matching=options.case, folder=options.corpus, force=force)
        if cases:
            found = True
            yield cases
    if not found:
        raise RefereeError(f"no case of the {suite} suite has {options.case!r} in its name")


def _table(options: argparse.Namespace, unwinder: Unwinder, kind: InputKind) -> Iterator[Tally]:
    """Prints each tally as it comes."""
    levels, render = options.level or LEVELS, as_json if options.json else as_text
    for number, cases in enumerate(_rows(options)):
        if number == 0 and not options.json:
            print(heading(unwinder.judges_tail_calls(cases, kind)))
        if kind == "callchain":
            print(render(score_raw_chains(cases, options.sample, options.seed)), flush=True)
        chosen = (options.sample, options.seed, options.keep)
        for tally in tallies(cases, unwinder, kind, levels, *chosen):
            print(render(tally, options.show_failures), flush=True)
            yield tally


def _record(options: argparse.Namespace) -> int:
    for cases in _rows(options, options.force):
        snapshots = sum(len(case.records) for case in cases)
        print(f"{cases[0].arch.name}: {len(cases)} cases, {snapshots} snapshots", flush=True)
    return 0


def _product(options: argparse.Namespace) -> Product:
    arguments = ["--methods", options.methods] if options.methods else []
    return Product(shlex.split(options.command), arguments, options.timeout)


def _score(options: argparse.Namespace) -> int:
    product, status = _product(options), 0
    for _ in _table(options, product.unwinder, options.input):
        while product.faults:
            print(product.faults.pop(0), file=sys.stderr)
            status = 1
    return status


def _damaged(options: argparse.Namespace) -> int:
    product, levels = _product(options), options.level or LEVELS
    chosen = options.damage or DAMAGES, options.sample, options.seed
    if not options.json:
        print(damaged.HEADING)
    for cases in _rows(options):
        for tally in damaged.damage_tallies(cases, product, levels, *chosen):
            row = {"arch": tally.arch, "level": tally.level, "damage": tally.damage}
            row |= {key: tally.counts[key] for key in ("samples", *damaged.KEYS)}
            text = damaged.as_text(tally, options.show_failures)
            print(json.dumps(row) if options.json else text, flush=True)
    for fault in product.faults:
        print(fault, file=sys.stderr)
    return bool(product.faults)


def _peers(options: argparse.Namespace) -> int:
    unwinder = peer(options.peer, options.program)
    if options.tables:
        unwinder = with_tables(unwinder, [sys.executable, "-m", "unspool"])
    list(_table(options, unwinder, "core" if unwinder.core else "perf"))
    return 0


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--suite", choices=SUITES, help="default: the one that --corpus holds, or core")
    add("--arch", nargs="+", action="extend", choices=ARCHES, help="default: all")
    add("--case", default="", metavar="TEXT", help="only cases whose name contains TEXT")
    add("--corpus", type=Path, metavar="DIR", help="default: build/corpus/SUITE")


def _add_scoring(parser: argparse.ArgumentParser) -> None:
    _add_selection(parser)
    add = parser.add_argument
    add("--level", nargs="+", action="extend", choices=LEVELS, help="default: all")
    default = f"default: all for perf.data, {DEFAULT_CORES} for cores"
    add("--sample", type=_positive, metavar="N", help=f"samples an architecture ({default})")
    add("--seed", type=int, default=0, help="decides which samples --sample takes")
    add("--show-failures", type=int, default=0, metavar="N", help="print N failures a row")
    add("--json", action="store_true", help="print one JSON object a row")


def _add_keeping(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the inputs in DIR")


def _add_product(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--methods", metavar="LIST", help="passed on to unspool")
    add("--command", default=f"{shlex.quote(sys.executable)} -m unspool", metavar="CMD")
    add("--timeout", type=float, default=DEFAULT_TIMEOUT, help="seconds a run of CMD")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.referee")
    commands = parser.add_subparsers(required=True)

    record = commands.add_parser("record", help="record what is missing or out of date")
    record.set_defaults(run=_record)
    _add_selection(record)
    record.add_argument("--force", action="store_true", help="record what is up to date too")

    score = commands.add_parser("score", help="score unspool, recording first if need be")
    score.set_defaults(run=_score)
    _add_scoring(score)
    _add_keeping(score)
    _add_product(score)
    score.add_argument("--input", choices=INPUT_KINDS, default="perf")

    harmed = commands.add_parser("damaged", help="score it on smashed stacks and with no libc")
    harmed.set_defaults(run=_damaged)
    _add_scoring(harmed)
    _add_product(harmed)
    harmed.add_argument("--damage", nargs="+", action="extend", choices=DAMAGES)

    peers = commands.add_parser("peers", help="score another unwinder")
    peers.set_defaults(run=_peers)
    _add_scoring(peers)
    _add_keeping(peers)
    peers.add_argument("--peer", required=True, choices=PEERS)
    peers.add_argument("--program", help="the peer's executable, if it is not on PATH")
    peers.add_argument("--tables", action="store_true", help="on what `unspool tables` writes")
    return parser


def main() -> int:
    options = _parser().parse_args()
    try:
        return int(options.run(options))
    except RefereeError as error:
        print(f"referee: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
