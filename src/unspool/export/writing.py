"""Writes the tables of a binary or of a folder, for the command and for the library."""

import os
from pathlib import Path, PurePath

from unspool.errors import UnspoolError
from unspool.export.folders import FolderRun
from unspool.export.formats import Format, format_named
from unspool.export.output import Tables, table_file, tables_of
from unspool.export.runner import Runner
from unspool.export.tree import cleared
from unspool.modules.locate import Locator
from unspool.writing import spare

__all__ = ["Tables", "write_tables"]


def write_tables(
    path: Path,
    output: str | os.PathLike[str],
    format: str,
    locator: Locator,
    runner: Runner | None = None,
) -> Tables:
    """`output` is a folder if one is there, if it ends in a slash, or if `path` is a folder."""
    form, runner, to = format_named(format), runner or Runner(), Path(output)
    if not path.is_dir():
        is_folder = os.fspath(output).endswith("/") or to.is_dir()
        return _write_one(path, to, is_folder, form, locator, runner.cores)
    if os.fspath(output) == "-":
        raise UnspoolError(path, "it is a folder", "name a folder with -o")
    return FolderRun(path, to, form, locator, runner).run()


def _write_one(
    path: Path, output: Path, is_folder: bool, form: Format, locator: Locator, cores: int
) -> Tables:
    # A locator of its own, or else the caller's would keep the analysis of the whole binary.
    binary = locator.with_sysroots([]).open(path, whole=True)
    if is_folder:
        place = form.place(binary) if form.place else PurePath(path.name)
        spare(output / place, [path], "an input")  # which may be the link that is about to go
        output = cleared(output, place)
    with table_file(output, form, binary) as file:
        result = form.make(binary, cores)
        file.writelines(result.contents)
    return tables_of({output: result})
