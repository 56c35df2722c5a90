"""A folder of binaries, such as a sysroot."""

import os
from collections.abc import Iterator
from pathlib import Path

from unspool.modules.sysroot import inside


def paths_in(top: Path, but: Path, unreadable: list[OSError]) -> Iterator[Path]:
    """All but the folders, in order. It follows no link, and leaves out the folder `but`."""
    avoided = but.resolve()
    for folder, folders, names in os.walk(top, onerror=unreadable.append):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = sorted(name for name in folders if Path(folder, name).resolve() != avoided)
        yield from (Path(folder, name) for name in sorted([*names, *links]))


def copy_link(link: Path, top: Path, output: Path) -> None:
    """If it leads to something that `output` has too. The copy is relative, to stay in there."""
    name = link.relative_to(top)
    target = inside(top, str(name))
    there, here = output / target.relative_to(top), output / name
    if target != top and there.exists() and (here.is_symlink() or not here.exists()):
        here.parent.mkdir(parents=True, exist_ok=True)
        here.unlink(missing_ok=True)
        here.symlink_to(os.path.relpath(there, here.parent))
