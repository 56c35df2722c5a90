"""`unspool selftest`."""

import os
import re
import struct
from pathlib import Path

import pytest

from tests.support import ROWS, refusal, require, require_row, unspool
from tests.support.running import sysroot

CHAIN = "capture variable_frame large_frame compare bsearch search saved_registers main"
REVERSED = " ".join(reversed(CHAIN.split()))


def chains(out: str) -> list[str]:
    return re.findall(r"^  .*?: +(.*)", out, re.MULTILINE)


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(4)
def test_it_passes(row: str, tmp_path: Path) -> None:
    require_row(row)
    out, err = unspool("selftest", "--arch", row, "--keep", tmp_path)
    assert out.startswith(f"{row}: ok (") and err == ""
    assert chains(out) == [CHAIN, REVERSED, CHAIN, REVERSED, CHAIN]
    if row == "riscv32":  # the ABI says 64 bits, and the pc's slot is that wide
        sample = (tmp_path / "riscv32/perf.data").read_bytes()[-8208 - 8 * 35 :]
        ip, _, abi, pc = struct.unpack_from("<4Q", sample)
        assert (abi, pc) == (2, ip)


def test_the_default_is_this_machine() -> None:
    assert re.match(rf"{os.uname().machine}: ok \(.*, natively\)\n", unspool("selftest").out)


def test_a_toolchain_of_the_users_own() -> None:
    require_row("aarch64", clang=True)
    cc = "clang --target=aarch64-linux-gnu -g -mbranch-protection=standard"
    own = "--cc", cc, "--qemu", "qemu-aarch64 -cpu max", "--sysroot", sysroot("aarch64")
    out = unspool("selftest", "--arch", "aarch64", *own).out
    assert out.startswith(f"aarch64: ok ({cc}, under qemu-aarch64 -cpu max)")


def test_wrong_names_fail() -> None:
    require("clang")
    out = unspool("selftest", "--cc", "clang -Dlarge_frame=another", status=1).out
    assert ": FAILED (" in out
    assert chains(out)[:2] == [CHAIN.replace("large_frame", "another"), CHAIN]


def test_what_is_missing_is_named(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    require_row("ppc32")
    assert "qemu-user" in refusal("selftest", "--arch", "ppc32", "--qemu", tmp_path / "qemu")
    assert "no program for ppc32" in refusal("selftest", "--arch", "ppc32", "--cc", "true")
    cc = "powerpc-linux-gnu-gcc -lnothing"
    assert "cannot find -lnothing" in refusal("selftest", "--arch", "ppc32", "--cc", cc)
    monkeypatch.setenv("PATH", str(tmp_path))
    lines = unspool("selftest", "--arch", "all", status=1).err.splitlines()
    assert [line.split(": ")[1] for line in lines] == list(ROWS)
    assert "gcc-powerpc-linux-gnu " in lines[5] and "picolibc-riscv64-unknown-elf" in lines[9]


def test_one_toolchain_is_for_one_row() -> None:
    assert "one --arch" in unspool("selftest", "--arch", "all", "--cc", "gcc", status=2).err


def test_it_says_where_the_header_is() -> None:
    folder = Path(unspool("selftest", "--include-dir").out.strip())
    assert "unspool_write_core" in (folder / "unspool.h").read_text()
