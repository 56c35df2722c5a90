"""Code that is not a whole file at a plain path, in a Sysprof capture."""

import os
from pathlib import Path

import pytest

from tests.support import PID, Program, script
from tests.support.captures import Capture, filtered
from tests.support.chain import chain, is_whole

_OFFSET = 0x3000


def _mapped_from(program: Program, path: str, offset: int = 0, build_id: str = "") -> bytes:
    capture = Capture(program.row)
    for start, size, at, _ in program.mappings():
        capture.add_map(PID, start, start + size, offset + at, path, build_id)
    capture.in_leaf(program)
    return bytes(capture)


def _assert_whole(program: Program, capture: bytes, module: str, *options: object) -> None:
    (stack,) = script("-", *options, stdin=capture)
    assert is_whole(program, stack) and set(stack.column("module")) == {module}
    assert filtered(capture, *options).stacks == [stack.addresses]


@pytest.mark.parametrize("row", ["x86_64", "thumb"])
def test_a_memfd_is_found_by_its_build_id(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path)
    capture = _mapped_from(program, "/memfd:plugin (deleted)", build_id=program.build_id.hex())
    _assert_whole(program, capture, "/memfd:plugin", "--debug-dir", program.file.parent)


@pytest.mark.parametrize("row", ["x86_64", "thumb"])
def test_an_image_inside_another_file(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path)
    (program.sysroot / "base.apk").write_bytes(bytes(_OFFSET) + program.file.read_bytes())
    program.file.unlink()
    capture = _mapped_from(program, "/base.apk", _OFFSET)
    _assert_whole(program, capture, "/base.apk!0x3000", "--sysroot", program.sysroot)


def test_a_path_that_is_not_utf8(tmp_path: Path) -> None:
    program, path = chain("x86_64", tmp_path), os.fsdecode(b"/th\xe9")
    program.file.rename(program.sysroot / path[1:])
    capture = _mapped_from(program, "/thE").replace(b"/thE", os.fsencode(path))
    _assert_whole(program, capture, path, "--sysroot", program.sysroot)
