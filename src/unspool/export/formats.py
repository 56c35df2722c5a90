"""The formats of `unspool tables`, and where each puts a binary's file in a folder."""

from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from unspool.errors import UnspoolError
from unspool.export.result import Result
from unspool.modules.analysed import AnalysedBinary

NAMES = "elf", "debug", "breakpad"


class Format(NamedTuple):
    make: Callable[[AnalysedBinary, int], Result]  # given how many cores it may use
    # Where its file goes in a folder. None: where the binary is in its own.
    place: Callable[[AnalysedBinary], PurePath] | None
    is_text: bool = False


def _by_build_id(binary: AnalysedBinary) -> PurePath:
    if not (build_id := binary.elf.build_id):
        cause = "it has no build-id, by which a debug file could be found"
        raise UnspoolError(binary.elf.name, cause, "use --format elf, or name a file with -o")
    return PurePath(".build-id", build_id[:2], f"{build_id[2:]}.debug")


def format_named(name: str) -> Format:
    if name not in NAMES:
        raise ValueError(f"{name!r} is no format of tables; choose from {', '.join(NAMES)}")
    if name == "breakpad":
        from unspool.export.breakpad import as_symbol_file, place_in_store

        return Format(as_symbol_file, place_in_store, is_text=True)
    from unspool.export.elf import as_copy, as_debug_file

    return Format(as_debug_file, _by_build_id) if name == "debug" else Format(as_copy, None)
