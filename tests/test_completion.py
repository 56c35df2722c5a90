"""Shell completion, set up as the manual says and asked as bash asks."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.support import output

_SESSION = """
eval "$(_UNSPOOL_COMPLETE=bash_source unspool)"
compopt() { echo "the shell's $2"; }
COMP_WORDS=(unspool "$@") COMP_CWORD=$#
$(complete -p unspool | sed 's/.*-F \\([^ ]*\\).*/\\1/') unspool
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", "record\nreport"),
        ("stack --gr", "--group"),
        ("report perf.data --format f", "folded\nfirefox"),
        ("script --methods cfi,co", "cfi,code"),
        ("record -e cpu-cl", "cpu-clock"),
        ("report --sysroot ''", "the shell's default"),
        ("selftest --keep ''", "the shell's dirnames"),
        ("trace -- ./", "the shell's default"),
    ],
)
def test_what_is_offered(typed: str, offered: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert output("bash", "-c", _SESSION, "bash", *shlex.split(typed)).strip() == offered
