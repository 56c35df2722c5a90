import gc
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from unspool.analysis.listing import listing
from unspool.cli.options import PATH, locating_options
from unspool.cli.output import say
from unspool.errors import UnspoolError
from unspool.forking import usable_cores
from unspool.modules.analysed import AnalysedBinary
from unspool.native.huge_pages import use_huge_pages
from unspool.outputs import rules as shown
from unspool.rule import Place
from unspool.rules.audit import Verdict
from unspool.session import Session
from unspool.writing import writing

_AROUND = 8  # instructions on either side of --at


def _address(binary: AnalysedBinary, text: str) -> int:
    """Hexadecimal, or a function's name with an optional offset."""
    name, _, offset = text.partition("+")
    try:
        known = {each: start for start, each in binary.starts.known_names.items()}
        start = binary.symbols.start_of(name) or known.get(name)
        address = (int(name, 16) if start is None else start) + int(offset or "0", 0)
    except ValueError:
        cause = f"{text} is neither an address nor one of its functions"
        raise UnspoolError(binary.elf.name, cause, "give --at 0x1234 or --at main+4") from None
    if not binary.is_code(address):
        advice = "give an address as `objdump -d` shows it, not as it was at run time"
        raise UnspoolError(binary.elf.name, f"it has no code at {address:#x}", advice)
    return address & binary.arch.code_mask


def _show_place(binary: AnalysedBinary, address: int, as_json: bool) -> str:
    place, audit = Place(address, interrupted=True), binary.audit
    code = [
        (line, audit.rules_at(line.address))
        for line in listing(binary.analysis, binary.names.of_destination, place, _AROUND, _AROUND)
    ]
    name, start, suffix = binary.names.function_at(place)
    rules = audit.rules_at(address)
    view = shown.PlaceView(binary.arch, address, name, start, rules, code, suffix or "")
    return json.dumps(view.as_json()) + "\n" if as_json else view.as_text()


def _show_functions(
    binary: AnalysedBinary, as_json: bool, problems: bool, verdicts: Counter[Verdict]
) -> Iterator[str]:
    for finding in binary.audit.findings(usable_cores()):
        verdicts[finding.verdict] += 1
        if problems and not finding.disagreements and not finding.unsolved:
            continue
        name = binary.names.function_at(Place(finding.start, interrupted=True)).name
        if as_json:
            yield json.dumps(shown.finding_as_json(binary.arch, name, finding)) + "\n"
        else:
            yield shown.finding_as_text(binary.arch, name, finding)


@click.command()
@click.argument("path", metavar="BINARY", type=PATH)
@click.option("--at", metavar="ADDRESS", help="Show each method's Rule there, beside the code.")
@click.option("--problems", is_flag=True, help="List only functions with a wrong or missing Rule.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, an object a function.")
@locating_options
def check(path: Path, at: str | None, problems: bool, as_json: bool, session: Session) -> None:
    """Say how each function will unwind, and whether its tables are right."""
    gc.disable()  # what a run keeps is a cache, and what it drops has no cycles
    if at is None:
        use_huge_pages()
    binary = session._locator.open(path)
    with writing(None) as write:
        if at is None:
            write(_show_functions(binary, as_json, problems, verdicts := Counter[Verdict]()))
            say(*shown.verdict_lines(verdicts))
        else:
            write([_show_place(binary, _address(binary, at), as_json)])
