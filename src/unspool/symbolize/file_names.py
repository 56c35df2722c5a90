"""The paths of source files."""

import posixpath
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate
from pathlib import PurePosixPath

from unspool.binary.elf import ElfFile, text
from unspool.symbolize.dwarf import At, Form
from unspool.symbolize.units import Unit

_PATH, _FOLDER = 1, 2  # kinds of field in a table of files


def source_files(unit: Unit) -> list[str | None]:
    """By the numbers that its entries use: from the header of its line table (section 6.2.4)."""
    if (offset := unit.root.number_of(At.STMT_LIST)) is None:
        return []
    start, end = unit.file.extent(".debug_line", offset)
    data = unit.file.read(".debug_line", start, end - start)
    fields = unit.fields(data)

    def skip(count: int) -> None:
        for _ in range(count):
            fields.read(Form.DATA1)

    def string(form: int) -> str:
        value = fields.read(form)
        return text(data, value) if form == Form.STRING else unit.string(form, value) or ""

    def table() -> Iterator[tuple[str, int]]:
        count = fields.read(Form.DATA1)
        forms = {fields.read(Form.UDATA): fields.read(Form.UDATA) for _ in range(count)}
        for _ in range(min(fields.read(Form.UDATA), len(data))):
            row = {k: (string if k == _PATH else fields.read)(form) for k, form in forms.items()}
            yield str(row[_PATH]), int(row.get(_FOLDER, 0))

    version, built_in = fields.read(Form.DATA2), unit.root.string(At.COMP_DIR) or ""
    skip(2 * (version >= 5) + unit.offset_size + 4 + (version >= 4))
    skip(fields.read(Form.DATA1) - 1)  # the number of operands of each opcode
    if version >= 5:
        folders = ["", *[folder for folder, _ in table()][1:]]  # the first is the unit's own
        return [_joined(built_in, folders[folder], name) for name, folder in table()]
    folders, files = ["", *iter(lambda: string(Form.STRING), "")], list[str | None]([None])
    while name := string(Form.STRING):
        folder, _time, _size = (fields.read(Form.UDATA) for _ in range(3))
        files.append(_joined(built_in, folders[folder], name))
    return files


def _joined(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))


def undoubler(elf: ElfFile) -> Callable[[str], str]:
    """Mends "nptl/nptl/cancel.c", for a file that was compiled in "./nptl".

    DWARF 5 lists the folder of the compilation as the first of a line table's folders, and readers
    join every folder to it, that one too. It shows only where the folder is relative, as it is in
    the reproducible builds of distributions.
    """

    @cache
    def names() -> bytes:
        """Of folders and files. The linker stores "./nptl" as the end of "../nptl"."""
        return elf.contents(elf.section(".debug_line_str"))

    @cache
    def is_doubled(folder: str) -> bool:
        once, twice = folder.encode(), f"{folder}/{folder}".encode()
        is_real = twice + b"\0" in names() or twice + b"/" in names()
        return not is_real and once + b"\0" in names()

    @cache
    def undoubled(path: str) -> str:
        plain = posixpath.normpath(path)
        parts = () if path.startswith("/") else PurePosixPath(plain).parts
        for folder in accumulate(parts[: len(parts) // 2], posixpath.join):
            if plain.startswith(f"{folder}/{folder}/") and is_doubled(folder):
                return plain.removeprefix(f"{folder}/")
        return path

    return undoubled
