"""Crashes by their signatures, as text or as JSON Lines."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from unspool.errors import UnspoolError
from unspool.memo import numbering
from unspool.outputs.threads import View
from unspool.profile.crashes import Crash, group

_SCHEMA = """
    pragma cache_size = -256;  -- in KB
    create table dumps(signature, name);
    create index by_signature on dumps(signature);
"""


def grouped(crashes: Iterable[Crash], view: View) -> Iterator[str]:
    if view.as_json:
        import sqlite3

        try:
            yield from _with_every_source(crashes, view)
        except sqlite3.Error as error:
            cause = f"they cannot be kept in a temporary file ({error})"
            raise UnspoolError(
                "the dumps' names", cause, "set TMPDIR to a folder with room"
            ) from None
    else:
        yield from map(view.group_as_text, group(crashes))


def _with_every_source(crashes: Iterable[Crash], view: View) -> Iterator[str]:
    """The names wait in a database with no name, which SQLite keeps in a temporary file."""
    import sqlite3

    numbers = numbering()
    with contextlib.closing(sqlite3.connect("")) as database:
        database.executescript(_SCHEMA)

        def noted(crash: Crash) -> Crash:
            row = numbers[crash.signature], os.fsencode(crash.source)
            database.execute("insert into dumps values(?, ?)", row)
            return crash

        for each in group(map(noted, crashes)):
            query = "select name from dumps where signature = ? order by rowid"
            names = database.execute(query, [numbers[each.signature]])
            yield from view.group_as_json(each, (os.fsdecode(name) for (name,) in names))
