"""What the analysis found in one span of code, and its form in the cache."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from unspool.frames import Method
from unspool.rule import Location, Proof, Rule


class Point(NamedTuple):
    function: int  # where it starts
    rules: tuple[Rule, ...]
    sure: bool  # the code itself shows whose frame this is


class Exit(NamedTuple):
    """A jump out of the region, or to we know not where."""

    function: int
    target: int | None
    slot: int | None  # the pointer that an indirect jump goes through
    frameless: bool  # the function has put its caller's frame back, as for a tail call


@dataclass
class Region:
    start: int
    end: int
    confirmed: bool = False  # the code at its start behaves as a function's entry
    points: dict[int, Point] = field(default_factory=dict)  # before each instruction
    calls: dict[int, Point] = field(default_factory=dict)  # during each call, by return address
    exits: list[Exit] = field(default_factory=list)
    # For a thread that a clone system call here has just made, by address: some lie past the end.
    new_thread: dict[int, Rule] = field(default_factory=dict)
    # Where the sweep had to start afresh; and whether no frame is known that it could run in.
    seeds: dict[int, bool] = field(default_factory=dict)
    # Instructions and return addresses at which one stack is being traded for another.
    switching: set[int] = field(default_factory=set)

    def to_json(self) -> list[Any]:
        numbers: dict[Point, int] = {}
        tables = [
            [list(table), [numbers.setdefault(point, len(numbers)) for point in table.values()]]
            for table in (self.points, self.calls)
        ]
        points = [[at, list(map(_rule_to_json, rules)), sure] for at, rules, sure in numbers]
        new_thread = [[at, _rule_to_json(rule)] for at, rule in self.new_thread.items()]
        rest = self.exits, new_thread, list(self.seeds.items()), sorted(self.switching)
        return [self.start, self.end, self.confirmed, points, tables, *rest]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        start, end, confirmed, listed, tables, exits, new_thread, seeds, switching = stored
        distinct = [
            Point(at, tuple(map(_rule_from_json, rules)), sure) for at, rules, sure in listed
        ]
        points, calls = (
            dict(zip(pointers, map(distinct.__getitem__, numbers), strict=True))
            for pointers, numbers in tables
        )
        exits = [Exit(*each) for each in exits]
        new_thread = {at: _rule_from_json(rule) for at, rule in new_thread}
        return cls(
            start, end, confirmed, points, calls, exits, new_thread, dict(seeds), set(switching)
        )


def _rule_to_json(rule: Rule) -> list[Any]:
    saved = [[slot, *location[:4]] for slot, location in rule.saved]
    return_address = rule.return_address and rule.return_address[:4]
    return [rule.cfa[:4], return_address, saved, rule.lost, rule.proof, rule.if_zero]


def _rule_from_json(stored: list[Any]) -> Rule:
    cfa, return_address, saved, lost, proof, if_zero = stored
    locations = tuple((slot, Location(*location)) for slot, *location in saved)
    return_address = return_address and Location(*return_address)
    rule = Rule(Method.CODE, Location(*cfa), return_address, locations, lost)
    return (
        rule._replace(proof=Proof(proof), if_zero=if_zero) if proof or if_zero is not None else rule
    )
