"""A file that another command reads is refused with that command's name."""

import gzip
import lzma

import lz4.frame
import pytest
import zstandard

from tests.support import faults, refusal

COMPRESSORS = [bytes, gzip.compress, lzma.compress, lz4.frame.compress, zstandard.compress]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return faults.native(tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="module")
def core(program):
    return faults.kernel_core(program, "", program.sysroot.parent / "core").core


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_report_on_a_core_names_stack(compress, core, tmp_path):
    (file := tmp_path / "crash").write_bytes(compress(core.read_bytes()))
    advice = "it is a core, not a recording; read it with `unspool stack`"
    assert advice in refusal("report", file)


def test_so_do_the_other_commands_and_for_other_dumps(core, program, tmp_path):
    assert "`unspool stack`" in refusal("script", core)
    assert "`unspool stack`" in refusal("diff", core, core)
    (big_endian := tmp_path / "big").write_bytes(b"\x7fELF\1\2\1" + bytes(9) + b"\0\4" + bytes(50))
    assert "it is a core" in refusal("report", big_endian)
    (minidump := tmp_path / "crash.dmp").write_bytes(b"MDMP\x93\xa7" + bytes(26))
    assert "it is a minidump" in refusal("report", minidump)
    assert "`unspool record`" in refusal("report", program.file)


@pytest.mark.parametrize(
    "start", [b"PERFILE2", b"\x5e\x97\xca\xfd", b"# callgrind format\n", b"main;work 12\n"]
)
def test_stack_on_a_recording_names_report(start, tmp_path):
    (file := tmp_path / "profile").write_bytes(start + b"\n" * 100)
    assert "it is a recording; read it with `unspool report`" in refusal("stack", file)
