"""The same stack, however the file was linked and wherever its tables are."""

import struct
from pathlib import Path

import pytest

from tests.support import LIBC_ROWS, ROWS, PerfData, Program, binutil, output, with_lld
from tests.support.chain import chain, frames, in_leaf, is_whole, returns

_DEBUG_FRAME = ".cfi_sections .debug_frame"


def _check(program: Program, *options: object, named: bool = True) -> None:
    (stack,) = in_leaf(program).unwind("--sysroot", program.sysroot, *options)
    assert is_whole(program, stack), stack
    assert stack.column("method") == ["context", "cfi", "cfi"]
    in_file = [hex(address - program.bias) for address in stack.addresses]
    assert stack.column("module_address") == in_file
    assert not named or stack.functions == ["leaf", "middle", "root"]


@pytest.mark.parametrize("row", ROWS)
def test_a_static_program(row: str, tmp_path: Path) -> None:
    _check(chain(row, tmp_path))


@pytest.mark.parametrize("row", [row for row in LIBC_ROWS if row != "mips16"])  # jal is absolute
@pytest.mark.pitfall("only .debug_frame")
def test_a_library_with_only_debug_frame(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path, flags="-shared", first=_DEBUG_FRAME)
    assert program.bias and program.elf.has_section(".debug_frame")
    _check(program)


@pytest.mark.parametrize("compression", ["none", "zlib", "zlib-gnu", "zstd"])
def test_debug_frame_in_a_compressed_debug_file(compression: str, tmp_path: Path) -> None:
    many = "".join(f"framed filler{n}, bare\n" for n in range(50))  # or it is not worth packing
    program, debug = chain("x86_64", tmp_path, many, "-g", first=_DEBUG_FRAME), tmp_path / "debug"
    objcopy, packing = binutil("x86_64", "objcopy"), f"--compress-debug-sections={compression}"
    debug.mkdir()
    output(objcopy, "--only-keep-debug", packing, program.file, debug / "program.debug")
    output(objcopy, "--strip-all", program.file)
    _check(program, "--debug-dir", debug)


@pytest.mark.parametrize("flags", ["", "-shared", "-shared -Wl,--no-rosegment"])
@pytest.mark.parametrize("row", ["x86_64", "thumb", "aarch64", "ppc64le"])
@pytest.mark.pitfall("linker layouts")
def test_lld_maps_one_page_of_the_file_several_times(row: str, flags: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path, ".data; .long 1", f"{with_lld(tmp_path)} {flags}")
    offsets = [offset for _, _, offset, _ in program.mappings()]
    assert len(set(offsets)) < len(offsets)
    _check(program)


@pytest.mark.pitfall("low fixed base")
def test_a_low_base_where_offsets_look_like_addresses(tmp_path: Path) -> None:
    padding = "func padding; .fill 0x8000, 1, 0x90; endfunc padding"
    flags = "-Wl,-z,max-page-size=0x1000,-Ttext-segment=0x4000"
    _check(chain("x86_64", tmp_path, flags=flags, first=padding))


@pytest.mark.parametrize(("row", "layout", "at"), [("x86_64", "<Q", 40), ("ppc32", ">I", 32)])
def test_no_section_headers(row: str, layout: str, at: int, tmp_path: Path) -> None:
    program = chain(row, tmp_path, flags="-shared")
    data = bytearray(program.file.read_bytes()[: program.elf["e_shoff"]])
    struct.pack_into(layout, data, at, 0)
    struct.pack_into("4x", data, program.elf["e_ehsize"] - 4)  # e_shnum and e_shstrndx
    program.file.write_bytes(data)
    _check(program, named=False)


@pytest.mark.pitfall("big tables")
def test_a_large_table_out_of_order_and_with_no_index(tmp_path: Path) -> None:
    names = [f"f{n}" for n in range(5000)]
    more = "".join(f".text {-n % 7}; framed {name}, bare\n" for n, name in enumerate(names))
    program = chain("x86_64", tmp_path, more)
    assert not program.elf.has_section(".eh_frame_hdr")
    recording, callers = PerfData.of(program), [*names[::25], "root"]
    recording.sample(program["leaf_return"], frames(program, *callers))
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert stack.addresses == returns(program, "leaf", *callers)
