"""Paths as the target saw them."""

import os
from pathlib import Path, PurePosixPath

_MAX_LINKS = 40  # as in Linux


def inside(root: Path, path: str | PurePosixPath) -> Path:
    """Where `path` leads if `root` is "/": neither `..` nor an absolute symlink leaves it.

    It works on strings, as a dozen places are tried for the debug file of each library.
    """
    pending, done, links = str(path).split("/")[::-1], [str(root).rstrip("/")], 0
    while pending:
        part = pending.pop()
        if part in ("", "."):
            continue
        if part == "..":
            del done[max(len(done) - 1, 1) :]
        elif (target := _link_target("/".join((*done, part)))) is None:
            done.append(part)
        elif (links := links + 1) > _MAX_LINKS:
            return root  # a folder, which no caller takes for the file
        else:
            if target.startswith("/"):
                del done[1:]
            pending += target.split("/")[::-1]
    return Path("/".join(done)) if done[1:] else root


def _link_target(path: str) -> str | None:
    try:
        return os.readlink(path)  # noqa: PTH115
    except (OSError, ValueError):
        return None
