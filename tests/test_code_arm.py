"""Tables and literals among ARM code, conditional returns, and both instruction sets at once."""

import pytest

from tests.support.executed import Unwound, assert_exact, stepped, under, unwind


@pytest.fixture(scope="module", params=["notables", "bare"])
def unwound(request: pytest.FixtureRequest) -> list[Unwound]:
    case = stepped("arm.c", "thumb")
    return unwind([case], request.param, "--methods", "code")


@pytest.mark.parametrize(
    "function",
    [
        "byte_table",
        "halfword_table",
        "table_before_default",
        "word_table",
        "branch_table",
        "pool_after_noreturn",
        "arm_conditions",
        "thumb_conditions",
        "thumb_calls_arm",
        "arm_calls_thumb",
        "main",
    ],
)
@pytest.mark.pitfall("ARM epilogues")
def test_function_is_exact(unwound: list[Unwound], function: str) -> None:
    assert_exact(under(function, unwound))
