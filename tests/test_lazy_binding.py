"""Each instruction from a call, through the PLT and the lazy binder, to the function."""

from pathlib import Path

import pytest

from benchmarks import referee
from tests.support import require_row
from tests.support.executed import assert_exact, stepped, under, unwind
from tests.support.linkers import with_linker


@pytest.mark.pitfall("frame base by expression")
@pytest.mark.parametrize("row", ["x86_64", "i386", "aarch64"])
def test_with_the_tables(row: str) -> None:
    """On x86 the PLT's table is an expression. AArch64's binder has a wrong one."""
    case = stepped("imports.c", row, lazy=True)
    unwound = under("lazy_binding", unwind([case], "full"))
    assert_exact(unwound)
    if case.arch.family == "x86":
        unwound = unwind([case], "full", "--methods", "cfi")
        stubs = [each for each in unwound if each.stack.functions[0] in ("getpid@plt", ".plt")]
        assert len({stack.addresses[0] for _, stack in stubs}) == 5
        assert_exact(stubs)


@pytest.mark.pitfall("linker layouts")
@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_mold_s_stubs_leave_it_to_the_header_to_push(row: str, tmp_path: Path) -> None:
    require_row(row)
    (source := tmp_path / "calls.c").write_text("int getpid(); int main() { return !getpid(); }")
    case = referee.record_program(source, row, tmp_path, link=with_linker("mold", tmp_path))
    unwound = unwind([case], "bare")
    assert {"getpid@plt", ".plt"} < {stack.functions[0] for _, stack in unwound}
    assert_exact(unwound)
    assert {method for _, stack in unwound for method in stack.column("method")[1:]} == {"code"}
