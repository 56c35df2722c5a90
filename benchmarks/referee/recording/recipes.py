"""What to build: the entries of each suite's cases.json."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from ..arches import ARCHES

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
BUILD = PROGRAMS.parents[2] / "build"
SUITES = ("core", "unseen", "others")
# Raise this when a change to the recorder should discard old recordings.
_RECORDER_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """One build of one program for one row."""

    source: Path
    name: str
    flags: str
    link: str = ""
    clang: str = ""  # its command, as "clang-19"; gcc compiles if there is none
    static: bool = False
    cpu: str = ""  # qemu's CPU model, if not the row's usual one
    library: str = ""  # one of libraries.py, which is linked statically
    from_source: bool = False  # the library is compiled like the program, not taken from Debian

    @property
    def cxx(self) -> bool:
        return self.source.suffix == ".cpp"

    def fingerprint(self, arch: str) -> str:
        """Changes when the recipe, the program or a header beside it does."""
        settings = replace(self, source=Path(self.source.name))
        digest = hashlib.sha256(f"{_RECORDER_VERSION} {settings}".encode())
        sources = [self.source, *sorted(self.source.parent.glob("*.h")), PROGRAMS / "common.h"]
        for path in sources + [PROGRAMS / "riscv32.c"] * (arch == "riscv32"):
            digest.update(path.read_bytes())
        return digest.hexdigest()[:16]


def recipes(suite: str, arch: str) -> list[Recipe]:
    """An entry's "skip", "extra", "extra_link" and "cpu" name rows or whole families."""
    keys = dict.fromkeys((ARCHES[arch].family, arch))
    found = []
    for entry in json.loads((PROGRAMS / suite / "cases.json").read_text()):
        source = PROGRAMS / suite / entry["source"]
        extra = [entry["extra"][key] for key in keys if key in entry.get("extra", ())]
        link = [entry["link"]] if "link" in entry else []
        link += [entry["extra_link"][key] for key in keys if key in entry.get("extra_link", ())]
        recipe = Recipe(
            source,
            f"{source.stem}-{entry['build']}",
            " ".join([entry["flags"], *extra]),
            " ".join(link),
            entry.get("clang", ""),
            entry.get("static", False),
            next((entry["cpu"][key] for key in keys if key in entry.get("cpu", ())), ""),
            entry.get("library", ""),
            entry.get("from_source", False),
        )
        if not keys.keys() & entry.get("skip", ()) and not (recipe.cxx and arch == "riscv32"):
            found.append(recipe)
    return found
