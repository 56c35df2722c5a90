"""The listings that `--symbols` gives, and which binary takes its names from which."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from unspool.binary.elf import ElfFile, open_all
from unspool.binary.image import Binary
from unspool.binary.listings.model import Listing
from unspool.binary.listings.reading import listing_bytes, read_listing
from unspool.binary.listings.symbol_table import ListedSymbols, Placed
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.listings.fit import Fit

log = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]


class GivenListing(NamedTuple):
    """It pickles, for workers."""

    path: Path
    module: str | None = None  # a file's name or path on the target
    piped: bytes | None = None  # all that it held, if it cannot be read a second time

    def absolute(self) -> "GivenListing":
        return self._replace(path=self.path.absolute())

    def read(self) -> Listing:
        data = listing_bytes(self.path) if self.piped is None else self.piped
        return read_listing(self.path, data)


def given_listings(
    symbols: StrPath | Iterable[StrPath | GivenListing] | Mapping[str, StrPath],
) -> Iterator[GivenListing]:
    """Each is FILE or MODULE=FILE. Raises UnspoolError for what cannot be read."""
    if isinstance(symbols, Mapping):
        yield from (_given(Path(path), module) for module, path in symbols.items())
        return
    for each in [symbols] if isinstance(symbols, str | os.PathLike) else symbols:
        if isinstance(each, GivenListing):
            yield each
            continue
        module, _, path = os.fspath(each).partition("=")
        has_module = module and path and not os.path.lexists(each)
        # A shell does not expand the `~` of `app=~/app.map`.
        yield _given(Path(os.path.expanduser(path)), module) if has_module else _given(Path(each))  # noqa: PTH111


def _given(path: Path, module: str | None = None) -> GivenListing:
    is_lasting = os.path.isfile(path) and not path.is_relative_to("/dev")  # noqa: PTH113
    return GivenListing(path, module, None if is_lasting else listing_bytes(path))


class Listings:
    """Raises UnspoolError for a file that is no listing.

    Whether one is used for a binary depends on those two alone, and not on the other binaries of
    the run. So every worker gives the same names, in whichever order it meets them.
    """

    def __init__(self, given: Iterable[GivenListing]) -> None:
        self._listings = [(each, each.read()) for each in given]
        self.were_wanted = False  # by something that shows names
        self.were_compared = False  # with some binary
        self.accounted_for = set[int]()  # indexes of those that were used, or refused aloud
        self._warned = set[str]()

    def symbols_for(self, binary: Binary, is_named: bool) -> ListedSymbols | None:
        """If it `is_named` by the user, its path need not be the target's."""
        self.were_wanted = self.were_compared = True
        plain = AnalysedBinary(
            binary.elf, binary.arch, lambda: None if binary.debug is binary.elf else binary.debug
        )
        symbols, differences = list[Placed](), dict[int, str]()
        for index, (given, listing) in enumerate(self._listings):
            if given.module and not _is_module(given.module, binary, is_named):
                continue
            names, fit = _names_of_binary(given, listing), Fit(listing, plain)
            is_meant = bool(given.module or names & _file_names(binary))
            if not is_meant and _lies_beside(binary.elf, names):
                continue
            if difference := fit.difference():
                if is_meant:
                    differences[index] = (
                        f"{given.path} is not used, as it is not of this build of {binary.path}: "
                        f"{difference}; give the listing of the build that ran"
                    )
            elif is_meant or fit.is_convincing():
                self.accounted_for.add(index)
                symbols += fit.symbols()
        if symbols:  # any that differ may be for other builds in the same fleet
            return ListedSymbols(symbols)
        self.accounted_for.update(differences)
        for warning in differences.values():
            self._warn(warning)
        return None

    def warn_of_unused(self) -> None:
        """Once all the inputs have been read."""
        for index, (given, _) in enumerate(self._listings if self.were_wanted else ()):
            if index in self.accounted_for:
                continue
            if given.module:
                cause = f"no frame is in a binary at hand that is called {given.module}"
                advice = "give its name or path on the target, and the binary with --sysroot"
            else:
                cause = "it fits no binary at hand that a frame is in"
                advice = "give that of the build that ran, or see why with --symbols MODULE=FILE"
            self._warn(f"{given.path} is not used, as {cause}; {advice}")

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)


def _file_names(binary: Binary) -> set[str]:
    """libz.so.1.3 also goes by libz.so.1 and libz.so."""
    names = {PurePosixPath(path).name for path in (binary.path, binary.elf.name)}
    for name in list(names):
        while ".so." in name:
            names.add(name := name.rpartition(".")[0])
    return names


def _is_module(module: str, binary: Binary, is_named: bool) -> bool:
    wanted, path = PurePosixPath(module), PurePosixPath(binary.path)
    if wanted.name not in _file_names(binary):
        return False
    folders = wanted.parent.parts
    return is_named or not folders or path.parent.parts[-len(folders) :] == folders


def _names_of_binary(given: GivenListing, listing: Listing) -> set[str]:
    """What the listing's binary may be called: app, if it is app.map or says OUTPUT(build/app)."""
    stem = given.path.stem
    return {stem, f"{stem}.so", PurePosixPath(listing.output or stem).name}


def _lies_beside(elf: ElfFile, names: set[str]) -> bool:
    """Whether another build has one of these names. Two small plugins can be laid out alike."""
    beside = open_all(elf.path.parent / name for name in names) if elf.path else ()
    return any(_code(other) != _code(elf) for other in beside)


def _code(elf: ElfFile) -> str | bytes:
    return elf.build_id or elf.contents(elf.section(".text"))
