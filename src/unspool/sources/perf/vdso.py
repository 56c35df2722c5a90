"""Which vDSO ran, if the recording does not say.

With --buildid-mmap, perf copies the vDSO to its cache but records no build-id for it. The cache
may hold those of other kernels too. Each has notes that tell its kernel's version.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from unspool.arch import Arch
from unspool.binary.elf import ElfFile, notes, open_all, text

_VERSION, _BUILD_SALT = 0, 0x100  # types of note


def _note(vdso: ElfFile, wanted: int) -> bytes:
    section = vdso.section(".note")
    found = notes(vdso.contents(section), vdso.prefix) if section else ()
    return next((body for owner, kind, body in found if (owner, kind) == ("Linux", wanted)), b"")


def _has_version(vdso: ElfFile, release: str) -> bool:
    """Distributions keep a 0 in the release, so that fits any: Debian's 6.1.0-18 is 6.1.76."""
    if not (stated := re.match(r"(\d{1,3})\.(\d{1,3})\.(\d{1,4})", release)):
        return False
    major, minor, patch = map(int, stated.groups())
    series, level = divmod(int.from_bytes(_note(vdso, _VERSION), vdso.order), 256)
    return series == major << 8 | minor and min(patch, 255) in (0, level)


def cached_vdso(sysroots: Sequence[Path], arch: Arch, release: str) -> str | None:
    """The build-id of the only one in the sysroots' caches that fits the kernel's release."""
    paths = (path for root in sysroots for path in root.glob(".debug/[[]vdso]/*/vdso"))
    usable = [vdso for vdso in open_all(paths) if vdso.arch and vdso.arch.runs_with(arch)]
    # Debian and Fedora put the whole release in the salt.
    fitting = {v.build_id for v in usable if release and text(_note(v, _BUILD_SALT)) == release}
    fitting = fitting or {vdso.build_id for vdso in usable if _has_version(vdso, release)}
    return fitting.pop() if len(fitting) == 1 else None
