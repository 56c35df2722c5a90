import gc
from pathlib import Path, PurePath

import click

from unspool.cli.options import PATH, WORD, locating_options
from unspool.cli.output import say
from unspool.cli.table_files import covered, inputs_of, table_file
from unspool.errors import UnspoolError
from unspool.export.formats import Format, format_named
from unspool.export.tree import cleared
from unspool.forking import usable_cores
from unspool.modules.locate import Locator
from unspool.native.huge_pages import use_huge_pages
from unspool.session import Session
from unspool.writing import spare


def _one(path: Path, output: Path, is_folder: bool, form: Format, locator: Locator) -> None:
    binary = locator.open(path, whole=True)
    if is_folder:
        place = form.place(binary) if form.place else PurePath(path.name)
        spare(output / place, [path], "an input")  # which may be the link that is about to go
        output = cleared(output, place)
    with table_file(output, form, inputs_of(binary)) as file:
        result = form.make(binary, usable_cores())
        file.writelines(result.contents)
    say(f"{path if str(output) == '-' else output}: {covered(result.functions, result.coverage)}")


@click.command()
@click.argument("path", metavar="FILE", type=PATH)
@click.option(
    "-o", "--output", type=WORD, metavar="OUT", required=True, help="A file, or a folder (OUT/)."
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["elf", "debug", "breakpad"]),
    default="elf",
    help="A copy of FILE (the default), a separate debug file, or a Breakpad .sym.",
)
@locating_options
def tables(path: Path, output: str, format_name: str, session: Session) -> None:
    """Write unwind tables and symbols for gdb, lldb or Breakpad.

    FILE is a program or a library, or a folder of them such as a sysroot. It is never changed.
    """
    gc.disable()  # what a run keeps is a cache, and what it drops has no cycles
    use_huge_pages()
    form, locator = format_named(format_name), session._locator
    if not path.is_dir():
        _one(path, Path(output), output.endswith("/") or Path(output).is_dir(), form, locator)
    elif output == "-":
        raise UnspoolError(path, "it is a folder", "name a folder with -o")
    else:
        from unspool.cli.table_folders import FolderRun

        folder = FolderRun(path, Path(output), form, locator)
        folder.run()
        click.get_current_context().exit(1 if folder.failures else 0)
