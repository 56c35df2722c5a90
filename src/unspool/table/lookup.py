from unspool.rule import Rule
from unspool.table.form import Table


def best_rule(table: Table | None, address: int) -> Rule | None:
    row = table and table.at(address)
    return row.rules[0] if row and row.rules else None
