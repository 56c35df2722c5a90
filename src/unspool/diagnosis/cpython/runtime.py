"""Finds _PyRuntime, the variable from which all of CPython's state is reached, and its release."""

from typing import NamedTuple

from unspool.diagnosis.cpython import RUNTIME_SECTION, RUNTIME_VARIABLE
from unspool.diagnosis.cpython.layouts import (
    COOKIE,
    NEWEST,
    OLDEST,
    TABLE_SIZE,
    Layout,
    Release,
    declared_layout,
    stated_layout,
)
from unspool.diagnosis.process import Process
from unspool.walk.mappings import Mapping

_RELEASE_CANDIDATE = 0xC  # in PY_VERSION_HEX. Before that level, structs still change.
_SEGMENTS_SEARCHED, _BYTES_SEARCHED = 4, 1 << 24  # for the cookie, in a file that we lack


class Runtime(NamedTuple):
    address: int
    module: str  # the path of the file that has it, and the evaluation loop
    layout: Layout | None  # None if the table of offsets is damaged, or is not in the dump


def runtime_in(process: Process, code: Mapping) -> Runtime | None:
    """None if the file has none that is in use, and with a warning for one that we cannot read."""
    path, arch = process.space.module_of(code).path, process.arch
    if image := process.image_of(code):
        section = image.binary.elf.section(RUNTIME_SECTION)
        address = image.bias + section.address if section else image.address_of(RUNTIME_VARIABLE)
    else:
        address = _by_cookie(process, code)
    if address is None:
        return None

    table = process.held(address, TABLE_SIZE)
    version = int.from_bytes(table[8:16], arch.order) if table.startswith(COOKIE) else None
    if image and (variable := image.address_of("Py_Version")):
        version = process.word(variable)
    release = Release(version >> 24, version >> 16 & 0xFF) if version else None
    if not release or not version:
        what = f"older than {OLDEST}, or does not tell its release"
    elif not OLDEST <= release <= NEWEST:
        what = str(release)
    elif version >> 4 & 0xF < _RELEASE_CANDIDATE:
        what = f"an alpha or beta of {release}"
    else:
        layout = declared_layout(release, arch) or stated_layout(release, arch, table)
        is_idle = layout and process.word(address + layout.runtime_interpreters) == 0
        return None if is_idle else Runtime(address, path, layout)
    process.space.unwinder.warn_once(
        f"the Python in {path} is {what}; Python frames are shown for {OLDEST} to {NEWEST}"
    )
    return None


def _by_cookie(process: Process, code: Mapping) -> int | None:
    """A core has the segment table of a file that we lack, and its data."""
    if not (image := process.target.images.get(code.start)):
        return None
    for segment in [each for each in image.header.loads if each.writable][:_SEGMENTS_SEARCHED]:
        start = image.bias + segment.address
        if (at := process.held(start, min(segment.file_size, _BYTES_SEARCHED)).find(COOKIE)) >= 0:
            return start + at
    return None
