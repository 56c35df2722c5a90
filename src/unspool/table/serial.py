"""Rules, Rows and Tables as bytes, for the store. `marshal` takes only Python's own types."""

import marshal
from collections.abc import Iterable
from functools import cache
from typing import Any

from unspool.arch.model import Call
from unspool.frames import Method
from unspool.rule import Location, Proof, Rule
from unspool.table.form import Certainty, Exit, Reading, Row, Table

_NO_REFERENCES = 2  # a version of marshal's format, in which equal values give equal bytes


@cache
def rule_to_bytes(rule: Rule) -> bytes:
    fields = rule._asdict()
    fields.update(
        method=rule.method.value,
        cfa=tuple(rule.cfa),
        return_address=rule.return_address and tuple(rule.return_address),
        saved=[(slot, *location) for slot, location in rule.saved],
        proof=int(rule.proof),
    )
    return marshal.dumps(tuple(fields.values()), _NO_REFERENCES)


@cache
def rule_from_bytes(data: bytes) -> Rule:
    plain: Any = Rule._make(marshal.loads(data))
    rule: Rule = plain._replace(
        method=Method(plain.method),
        cfa=Location._make(plain.cfa),
        return_address=plain.return_address and Location._make(plain.return_address),
        saved=tuple([(slot, Location._make(location)) for slot, *location in plain.saved]),
        proof=Proof(plain.proof),
    )
    return rule


@cache
def _row_from_bytes(data: bytes) -> Row:
    """Cached, so that tables share their Rows when they are read back too."""
    rules, certainty, switching = marshal.loads(data)
    return Row(tuple(map(rule_from_bytes, rules)), Certainty(certainty), switching)


def table_from_bytes(data: bytes) -> Table:
    method, start, end, starts, rows, reading = marshal.loads(data)
    return Table(
        Method(method),
        start,
        end,
        starts,
        list(map(_row_from_bytes, rows)),
        reading and _reading(reading),
    )


def _reading(fields: tuple[Any, ...]) -> Reading:
    plain: Any = Reading._make(fields)
    returns, rows = plain.calls
    return Reading._make(fields)._replace(
        calls=dict(zip(returns, map(_row_from_bytes, rows), strict=True)),
        exits=tuple(map(Exit._make, plain.exits)),
        new_thread={at: rule_from_bytes(rule) for at, rule in plain.new_thread.items()},
        callees={at: Call._make(call) for at, call in plain.callees.items()},
    )


class TableWriter:
    """Knows a Row that it has met by its identity, which is quicker than by its hash."""

    def __init__(self) -> None:
        self._bytes = dict[int, bytes]()
        self._rows = list[Row]()  # kept alive, so that no other takes the identity of one

    def to_bytes(self, table: Table) -> bytes:
        method, start, end, starts, rows, reading = table
        plain = reading and self._plain_reading(reading)
        return marshal.dumps((method.value, start, end, starts, self._as_bytes(rows), plain))

    def _plain_reading(self, reading: Reading) -> tuple[Any, ...]:
        plain: Any = reading
        return tuple(
            plain._replace(
                calls=(list(reading.calls), self._as_bytes(reading.calls.values())),
                exits=list(map(tuple, reading.exits)),
                new_thread={at: rule_to_bytes(rule) for at, rule in reading.new_thread.items()},
                callees={at: tuple(call) for at, call in reading.callees.items()},
            )
        )

    def _as_bytes(self, rows: Iterable[Row]) -> list[bytes]:
        known = self._bytes.get
        return [known(id(row)) or self._new(row) for row in rows]

    def _new(self, row: Row) -> bytes:
        rules, certainty, switching = row
        plain = list(map(rule_to_bytes, rules)), int(certainty), switching
        self._rows.append(row)
        data = self._bytes[id(row)] = marshal.dumps(plain, _NO_REFERENCES)
        return data
