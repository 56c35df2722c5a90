"""The kernel that runs this machine, for recordings that were made under the same one."""

import sys
from functools import cache
from pathlib import Path

from unspool.binary.elf import ElfFile, build_id_in
from unspool.errors import FormatError


@cache
def host_vdso() -> ElfFile | None:
    try:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if line.endswith(b" [vdso]"):
                start, end = (int(field, 16) for field in line.split()[0].split(b"-"))
                with Path("/proc/self/mem").open("rb", buffering=0) as memory:
                    memory.seek(start)
                    return ElfFile.from_bytes("this machine's vDSO", memory.read(end - start))
    except (OSError, FormatError):
        pass
    return None


def host_kernel_build_id() -> str | None:
    try:
        notes = Path("/sys/kernel/notes").read_bytes()
    except OSError:
        return None
    return build_id_in(notes, "<" if sys.byteorder == "little" else ">")
