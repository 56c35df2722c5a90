"""A linker's map or the output of nm, held against the program that it was made from."""

from collections.abc import Iterator
from pathlib import Path

from tests.support.listings import Stripped
from unspool.errors import UnspoolError
from unspool.modules.listings.given import GivenListing, Listings
from unspool.modules.locate import Locator
from unspool.rule import Place

_LINKERS = "bfd", "lld"


def seeds(folder: Path) -> Iterator[bytes]:
    for linker in _LINKERS:
        home = folder / f"linked-by-{linker}"
        if not home.exists():  # targets can share a folder
            app = Stripped("thumb", home, "-ffunction-sections", linker=linker)
            app.nm("-S" if linker == "bfd" else "-P")
        yield from (path.read_bytes() for path in sorted(home.glob("*.txt")))


def run(data: bytes, folder: Path) -> None:
    locator = Locator()
    try:
        locator.listings = Listings([GivenListing(Path("input"), "app", data)])
    except UnspoolError:
        return
    for program in sorted(folder.glob("linked-by-*/sysroot/bin/app")):
        binary = locator.open(program)
        for start in binary.listed.starts if binary.listed else ():
            binary.names.function_at(Place(start, interrupted=True))
    locator.listings.warn_of_unused()
