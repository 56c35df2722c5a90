"""Paths as the target saw them."""

from pathlib import Path, PurePosixPath

_MAX_LINKS = 40  # as in Linux


def inside(root: Path, path: str | PurePosixPath) -> Path:
    """Where `path` leads if `root` is "/": neither `..` nor an absolute symlink leaves it."""
    pending, done, links = list(reversed(PurePosixPath(path).parts)), list[str](), 0
    while pending:
        part = pending.pop()
        if part.startswith("/"):
            done.clear()
        elif part == "..":
            del done[-1:]
        elif (target := _link_target(root.joinpath(*done, part))) is None:
            done.append(part)
        elif (links := links + 1) > _MAX_LINKS:
            return root  # a folder, which no caller takes for the file
        else:
            pending += reversed(target.parts)
    return root.joinpath(*done)


def _link_target(path: Path) -> Path | None:
    try:
        return path.readlink()
    except (OSError, ValueError):
        return None
