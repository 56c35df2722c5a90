"""Rules, listings and the findings of `check`, as text and as JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from unspool.analysis.comparison import Disagreement
from unspool.analysis.listing import Line
from unspool.arch import Arch
from unspool.frames import Method, printable
from unspool.rule import CFA, EXPRESSION, Location, Rule
from unspool.rules.audit import Finding, Verdict

_ADVICE = {
    Verdict.GOOD: "the tables agree with the code at every instruction",
    Verdict.CALLS_ONLY: "the tables hold only at calls; unspool reads the code in between, "
    "other profilers lose samples there",
    Verdict.NO_TABLES: "unspool reads the code; for other tools, run `unspool tables` "
    "or build with -fasynchronous-unwind-tables",
    Verdict.WRONG: "the tables are wrong at a call, so debuggers and exceptions go wrong too; "
    "mend the .cfi directives",
    Verdict.GUESS: "at some instructions the return address is lost or cannot be followed; "
    "unspool tries frame pointers and scanning there",
}


def location_text(arch: Arch, location: Location | None) -> str:
    if location is None:
        return "none"
    bases = {CFA: "cfa", EXPRESSION: f"dwarf({location.expression.hex()})"}
    text = bases.get(location.base) or arch.isa.registers[location.base]
    text += f"{location.offset:+}" if location.offset else ""
    return (f"[{text}]" if location.load else text) + (
        f"{location.addend:+}" * bool(location.addend)
    )


def rule_text(arch: Arch, rule: Rule, registers: bool = False) -> str:
    if rule.return_address is None:
        return "outermost"
    parts = [("cfa", rule.cfa), ("return", rule.return_address)]
    parts += [(arch.isa.registers[slot], at) for slot, at in rule.saved if registers]
    return " ".join(f"{name}={location_text(arch, at)}" for name, at in parts)


def listing_lines(lines: Iterable[Line], here: int) -> Iterator[str]:
    for line in lines:
        marker = "=>" if line.address == here else ""
        target = f" <{printable(line.target)}>" if line.target else ""
        yield f"{marker:2} {line.address:8x}  {line.code.hex():16} {line.text}{target}"


def instruction_as_json(line: Line) -> dict[str, Any]:
    return {"bytes": line.code.hex(), "text": line.text, "target": line.target}


class PlaceView(NamedTuple):
    arch: Arch
    address: int
    function: str | None
    start: int | None
    rules: dict[Method, Rule | None]
    code: list[tuple[Line, dict[Method, Rule | None]]]
    suffix: str = ""  # of a part or clone of the function, such as ".cold"

    def _texts(self, rules: dict[Method, Rule | None], registers: bool) -> dict[Method, str]:
        return {
            method: rule_text(self.arch, rule, registers) for method, rule in rules.items() if rule
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "address": hex(self.address),
            "function": self.function,
            "function_address": None if self.start is None else hex(self.start),
            "rules": dict.fromkeys(self.rules) | self._texts(self.rules, registers=True),
            "code": [
                {
                    "address": hex(line.address),
                    **instruction_as_json(line),
                    "rules": self._texts(rules, False),
                }
                for line, rules in self.code
            ],
        }

    def as_text(self) -> str:
        lines = [f"{self.address:#x}"]
        if self.start is not None:
            name = self.function + self.suffix if self.function else hex(self.start)
            lines[0] += f" in {printable(name)}+{self.address - self.start:#x}"
        stated = dict.fromkeys((Method.CFI, Method.CODE), "no Rule") | self._texts(self.rules, True)
        for method, text in stated.items():
            lines.append(
                f"  {method:6} {text}{' (holds at calls only)' * (method is Method.EXIDX)}"
            )
        lines.append("")
        for line, rules in self.code:
            (text,) = listing_lines([line], self.address)
            beside = (f"{method}: {rule:26}" for method, rule in self._texts(rules, False).items())
            lines.append(f"{text:60} {'  '.join(beside)}".rstrip())
        return "\n".join(lines) + "\n"


def _slots(disagreement: Disagreement) -> list[int]:
    bits = disagreement.registers
    return [slot for slot in range(bits.bit_length()) if bits >> slot & 1]


def _side(arch: Arch, disagreement: Disagreement, rule: Rule) -> str:
    """One of its two Rules, with the saved registers that it is about."""
    saved = dict(rule.saved)
    registers = (
        f" {arch.isa.registers[slot]}={location_text(arch, saved.get(slot, Location(slot)))}"
        for slot in _slots(disagreement)
    )
    return rule_text(arch, rule) + "".join(registers)


def finding_as_json(arch: Arch, name: str | None, finding: Finding) -> dict[str, Any]:
    return {
        "function": name,
        "function_address": hex(finding.start),
        "method": finding.method,
        "verdict": finding.verdict,
        "instructions": finding.instructions,
        "unsolved": finding.unsolved,
        "disagreements": [
            {
                "address": hex(each.address),
                "at_call": each.at_call,
                "about": each.about,
                "table": _side(arch, each, each.table),
                "code": _side(arch, each, each.code),
            }
            for each in finding.disagreements
        ],
    }


def finding_as_text(arch: Arch, name: str | None, finding: Finding) -> str:
    lines = [
        f"{finding.start:10x}  {finding.method:6} {finding.verdict:12}  {printable(name or '')}"
    ]
    for _, same in groupby(finding.disagreements, key=lambda d: (d.table, d.code, d.registers)):
        first, *others = same
        where = f"{first.address:#x}" + (f" and {len(others)} more" if others else "")
        table, code = (_side(arch, first, rule) for rule in (first.table, first.code))
        lines.append(f"{'':14}at {where}: table {table}, code {code}")
    if finding.unsolved:
        lines.append(f"{'':14}no Rule at {finding.unsolved} of {finding.instructions} instructions")
    return "".join(f"{line.rstrip()}\n" for line in lines)


def verdict_lines(verdicts: Counter[Verdict]) -> Iterator[str]:
    yield f"{verdicts.total():,} functions"
    for verdict in Verdict:
        if verdicts[verdict]:
            yield f"{verdicts[verdict]:8,} {verdict}: {_ADVICE[verdict]}"
