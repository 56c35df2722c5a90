"""The text of a Rust or Go panic, against what the program itself has printed."""

import re

import pytest

from tests.support import faults, output, require
from tests.support.deaths import GO_PANICS, RUST_PANICS, built_go, built_rust, died
from tests.support.faults import stack

_ALL = pytest.mark.test_all
_CGO = """package main
// #include <assert.h>
// void check(int n) { assert(n == 1); }
import "C"
func main() { C.check(2) }
"""


def _cause(command, folder, *options):
    death = died(command, folder, folder / "dump")
    (cause,) = [thread["cause"] for thread in stack(death.core, *options) if thread["signal"]]
    death.core.unlink()
    return cause, death.printed


@pytest.mark.parametrize(
    "flags",
    ["-O -C strip=symbols", pytest.param("-g", marks=_ALL), pytest.param("-O -C lto", marks=_ALL)],
)
def test_rust(flags, tmp_path):
    program = str(built_rust(tmp_path, flags))
    for way in RUST_PANICS:
        cause, printed = _cause([program, way], tmp_path)
        newer = re.search(r"panicked at (?P<place>\S+):\n(?P<text>.*)", printed)
        said = newer or re.search(r"panicked at '(?P<text>.*)', (?P<place>\S+)", printed)
        assert cause == {"kind": "panic", "message": f"{said['text']} (at {said['place']})"}
    assert _cause([program, "aborts"], tmp_path)[0] == {"kind": "abort", "message": None}
    assert _cause([program, "recursion"], tmp_path)[0]["kind"] == "stack-overflow"


def _go_message(printed):
    return re.search(r"^(?:panic|fatal error): (.*)", printed, re.M)[1]


def test_go(tmp_path):
    faults.require_native()
    program = str(built_go(tmp_path, "-ldflags=-s -w"))
    for way in GO_PANICS:
        cause, printed = _cause(["env", "GOTRACEBACK=crash", program, way], tmp_path)
        assert cause == {"kind": "panic", "message": _go_message(printed)}


@_ALL
@pytest.mark.parametrize("machine", ["arm", "arm64", "ppc64", "ppc64le"])
def test_go_under_qemu_user(machine, tmp_path):
    qemu = "qemu-aarch64" if machine == "arm64" else f"qemu-{machine}"
    program = built_go(tmp_path, "-ldflags=-s -w", machine)
    for way in "formatted", "number", "indexes":
        command = [qemu, "-E", "GOTRACEBACK=crash", str(program), way]
        cause, printed = _cause(command, tmp_path, "--exe", program)
        assert cause == {"kind": "panic", "message": _go_message(printed)}


@_ALL
def test_an_assertion_in_c_under_go(tmp_path):
    """Go passes the signal round its threads, and an idle one takes the last."""
    require("go")
    faults.require_native()
    (tmp_path / "main.go").write_text(_CGO)
    output("go", "build", "-o", "program", "main.go", cwd=tmp_path)
    death = died(["env", "GOTRACEBACK=crash", "./program"], tmp_path, tmp_path / "dump")
    crashed, *others = stack(death.core)
    assert crashed["cause"] == {"kind": "assertion", "message": death.printed.splitlines()[0]}
    assert "check" in crashed.functions and not any(other["signal"] for other in others)
    assert len({thread["tid"] for thread in (crashed, *others)}) == 1 + len(others)
