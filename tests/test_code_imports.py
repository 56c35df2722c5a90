"""PLT stubs, the lazy binder and the C library's own code, stripped and with no tables."""

import pytest

from tests.support import LIBC_ROWS
from tests.support.executed import Recorder, Unwound, assert_exact, under, unwind


@pytest.fixture(scope="module", params=LIBC_ROWS)
def unwound(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> list[Unwound]:
    return unwind([Recorder(tmp_path_factory)("imports.c", request.param, lazy=True)], "bare")


def test_lazy_binding(unwound: list[Unwound]) -> None:
    chosen = under("lazy_binding", unwound)
    assert any("/ld" in each.stack.column("module")[0] for each in chosen)
    assert_exact(chosen)


@pytest.mark.parametrize("kind", ["struct_returns", "long_jumps"])
def test_kind_is_exact(unwound: list[Unwound], kind: str) -> None:
    assert_exact(under(kind, unwound))
