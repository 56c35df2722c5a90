"""The functions of the C and C++ libraries that never return, by name."""

import re

_NEVER_RETURNS = re.compile(
    r"_*(abort|[eE]xit|quick_exit|(pthread|thrd)_exit|(sig)?longjmp(_chk)?|v?errx?"
    r"|stack_chk_fail(_local)?|chk_fail|fortify_fail|assert(_perror)?_fail|assert(_func)?"
    r"|libc_(fatal|start_main)|pthread_unwind_next|Unwind_Resume|cxa_(re)?throw"
    r"|cxa_(throw_bad_array_new_length|bad_cast|bad_typeid|pure_virtual|call_unexpected)"
    r"|cxa_(call_terminate|end_cleanup)|ZSt9terminatev|ZSt\d+__throw_.*"
    r"|ZSt21__glibcxx_assert_fail.*|ZSt17rethrow_exception.*)"
)


def never_returns(name: str | None) -> bool:
    return bool(_NEVER_RETURNS.fullmatch(name or ""))
