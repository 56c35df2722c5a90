"""A folder of binaries, such as a sysroot, and the folder that is made of it."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from unspool.binary.elf import open_all
from unspool.errors import UnspoolError
from unspool.modules.sysroot import inside


def paths_in(top: Path, but: Path, unreadable: list[OSError]) -> Iterator[Path]:
    """All but the folders, in order. It follows no link, and leaves out the folder `but`."""
    avoided = but.resolve()
    for folder, folders, names in os.walk(top, onerror=unreadable.append):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = sorted(name for name in folders if Path(folder, name).resolve() != avoided)
        yield from (Path(folder, name) for name in sorted([*names, *links]))


def is_debug_file(path: Path) -> bool:
    """A separate one, or what dwz has moved out of several."""
    return any(elf.has(".debug_info") and not elf.has(".text") for elf in open_all([path]))


def cleared(folder: Path, place: PurePath) -> Path:
    """Makes the way to a file in `folder`. Links on it are removed, as they could lead anywhere."""
    path = folder
    try:
        for name in place.parts:
            path.mkdir(parents=True, exist_ok=True)
            if (path := path / name).is_symlink():
                path.unlink()
    except OSError as error:
        cause = f"cannot be made ({error.strerror})"
        raise UnspoolError(path, cause, "name another folder with -o") from error
    return path


def copy_links(links: list[Path], top: Path, output: Path) -> None:
    """Those that lead to something that `output` has too. The copies are relative, to stay in it.

    One can lead to a folder that only another link brings about, as /lib64 does.
    """
    while made := [link for link in links if _copy_link(link, top, output)]:
        links = sorted(set(links) - set(made))


def _copy_link(link: Path, top: Path, output: Path) -> bool:
    name = link.relative_to(top)
    target = inside(top, str(name))
    there = output / target.relative_to(top)
    if target == top or not there.exists():
        return False
    if (here := cleared(output, name)).is_file():  # it was one when an earlier run wrote it
        here.unlink()
    if not here.exists():
        here.symlink_to(os.path.relpath(there, here.parent))
    return True
