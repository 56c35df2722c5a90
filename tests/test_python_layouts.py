"""The readers of CPython's structs, against its own headers and its own reading of line tables."""

import shutil
import types
from pathlib import Path

import pytest

from tests.support.faults import require_native
from tests.support.tools import binutil, output, require_python
from unspool.binary.elf import ElfFile
from unspool.diagnosis.cpython.layouts import Release, declared_layout, stated_layout
from unspool.diagnosis.cpython.lines import line_at
from unspool.diagnosis.cpython.memory import Memory
from unspool.diagnosis.cpython.objects import Objects
from unspool.diagnosis.cpython.states import StateReader

_SOURCE, _BASE = Path(__file__).parent / "programs/python_image.c", 0x10000
_FIND_HEADERS = "import sysconfig; print(sysconfig.get_path('include'))"
_SIZES = {
    **dict.fromkeys(["SIZEOF_LONG", "SIZEOF_SIZE_T", "SIZEOF_VOID_P"], "__SIZEOF_POINTER__"),
    **dict.fromkeys(["SIZEOF_UINTPTR_T", "SIZEOF_PTHREAD_T", "ALIGNOF_LONG"], "__SIZEOF_POINTER__"),
}


@pytest.fixture(
    scope="module", params=["3.11", pytest.param("3.12", marks=pytest.mark.test_all), "3.14"]
)
def headers(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """In a folder named after the release, with a pyconfig.h that suits any word size."""
    original = Path(output(require_python(request.param), "-c", _FIND_HEADERS).strip())
    folder = shutil.copytree(original, tmp_path_factory.mktemp("headers") / request.param)
    require_native()  # Debian's pyconfig.h includes the one for the machine that these name
    machine = "-undef", "-D__linux__", "-D__x86_64__", "-D__LP64__"
    settings = output("gcc", "-E", "-dD", "-P", *machine, original / "pyconfig.h")
    lines = [line for line in settings.splitlines() if not line.startswith("#define __")]
    lines += [f"#undef {name}\n#define {name} {value}" for name, value in _SIZES.items()]
    (folder / "pyconfig.h").write_text("\n".join(lines) + "\n")
    return folder


@pytest.mark.parametrize("row", ["i386", "thumb", "ppc32", "ppc64"])
def test_what_the_headers_lay_out(row: str, headers: Path, tmp_path: Path) -> None:
    """i386 aligns 64-bit fields to 4 and the others to 8; PowerPC fills bit fields from the top."""
    _check(row, headers, tmp_path)


@pytest.mark.parametrize("headers", ["3.14"], indirect=True)
@pytest.mark.parametrize("row", ["aarch64", "ppc64"])
def test_a_free_threaded_build(row: str, headers: Path, tmp_path: Path) -> None:
    _check(row, headers, tmp_path, "-DPy_GIL_DISABLED=1")


def _check(row: str, headers: Path, tmp_path: Path, *flags: str) -> None:
    options = "-c", "-w", "-I", headers, "-I", headers / "internal/mimalloc", *flags
    output(binutil(row, "gcc"), *options, _SOURCE, "-o", tmp_path / "image.o")
    elf = ElfFile.open(tmp_path / "image.o")
    image, release = (
        elf.contents(elf.section(".image")),
        Release(*map(int, headers.name.split("."))),
    )
    layout = declared_layout(release, elf.arch) or stated_layout(release, elf.arch, image)
    memory = Memory(elf.arch, lambda at, size: (bytes(_BASE) + image + bytes(8))[at : at + size])

    reader = StateReader(memory, layout, _BASE)
    (state,) = reader.states().found
    chain = reader.chain(state)
    (evaluation,) = chain.evaluations
    assert (state.tid, chain.end) == (4321, None)
    sources = list(map(Objects(memory, layout).source_of, evaluation.positions))
    assert sources == [("函数", "app.py", 12), ("\U00020000x", "app.py", 70002)]


def _codes(code: types.CodeType) -> list[types.CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [code, *(found for each in inner for found in _codes(each))]


def test_each_instructions_line_in_a_module() -> None:
    codes = _codes(compile(Path(shutil.__file__).read_text(), "shutil.py", "exec"))
    assert len(codes) > 50
    for code in codes:
        for start, end, line in code.co_lines():
            for offset in start, end - 2:
                assert line_at(code.co_linetable, code.co_firstlineno, offset) == line
