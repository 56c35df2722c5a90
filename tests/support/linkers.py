"""The flags that make any row's gcc use another linker."""

import shutil
from pathlib import Path

from .programs import with_lld
from .tools import require


def with_linker(name: str, folder: Path) -> str:
    if name == "lld":
        return with_lld(folder)
    require("mold")
    return f"-B{Path(str(shutil.which('mold'))).parents[1]}/libexec/mold"  # it brings an `ld` there
