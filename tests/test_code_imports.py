"""PLT stubs, the lazy binder and the C library's own code, stripped and with no tables."""

import pytest

from tests.support import LIBC_ROWS
from tests.support.executed import Unwound, assert_exact, stepped, under, unwind

pytestmark = pytest.mark.rows_take_turns(3)


@pytest.fixture(scope="module", params=LIBC_ROWS)
def row(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(scope="module")
def unwound(row: str) -> list[Unwound]:
    return unwind([stepped("imports.c", row, lazy=True)], "bare")


def test_lazy_binding(unwound: list[Unwound]) -> None:
    chosen = under("lazy_binding", unwound)
    assert any("/ld" in each.stack.column("module")[0] for each in chosen)
    assert_exact(chosen)


@pytest.mark.parametrize("kind", ["struct_returns", "long_jumps"])
def test_kind_is_exact(unwound: list[Unwound], kind: str) -> None:
    assert_exact(under(kind, unwound))
