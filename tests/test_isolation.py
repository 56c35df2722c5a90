"""A child that does work which may crash or never end."""

import os

import pytest

from unspool import isolation
from unspool.isolation import Isolated

pytestmark = pytest.mark.usefixtures("no_hang")


def _work(text: str) -> str:
    while text == "spin":
        pass
    if text == "grow":
        bytearray(1 << 30)
    return str(os.getpid())


@pytest.mark.parametrize("failure", ["spin", "grow"])
def test_one_child_serves_until_it_fails(failure: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(isolation, "_IDLE_SECONDS", 60)
    monkeypatch.setattr(isolation, "_WAITING", 300)
    isolated = Isolated(_work, seconds=0.1, memory=1 << 24)
    first = isolated("pid")
    assert isolated("pid") == first != str(os.getpid())
    assert isolated(failure) is None
    assert isolated("pid") not in (None, first)


def test_an_idle_child_ends_and_is_replaced() -> None:
    isolated = Isolated(_work, seconds=10, memory=1 << 24)
    first = isolated("pid")
    os.waitid(os.P_PID, int(first), os.WEXITED | os.WNOWAIT)
    assert isolated("pid") not in (None, first)


def test_the_child_holds_no_pipe_open(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(isolation, "_IDLE_SECONDS", 60)
    reading, writing = os.pipe2(os.O_NONBLOCK)
    assert Isolated(_work, seconds=10, memory=1 << 24)("pid")
    os.close(writing)
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        assert pipe.read(1) == b""
