"""The assets that a document carries inside itself."""

import re
from importlib.resources import files

ASSETS = files(__package__) / "assets"
_LINKAGE = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)


def asset(name: str) -> str:
    return ASSETS.joinpath(name).read_text("utf-8")


def script(*names: str) -> str:
    """Joins JavaScript modules into one script, in which their top-level names share a scope."""
    return "\n".join(['"use strict";', *(_LINKAGE.sub("", asset(name)) for name in names)])
