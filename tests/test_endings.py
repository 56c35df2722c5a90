"""A full disk, a signal, too little memory and a second run leave no half-written file."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import DEMO, UNSPOOL, output, refusal, require, unspool
from tests.support.faults import running, until

_OUTPUTS = ("a.txt", "a.folded", "a.svg", "a.html", "a.pb.gz", "a.json", "a.callgrind", "a.data")


def _limited(kind: int, limit: int, *arguments: object, **options) -> subprocess.CompletedProcess:
    return subprocess.run(
        [*UNSPOOL, *arguments],
        preexec_fn=lambda: resource.setrlimit(kind, (limit, limit)),
        capture_output=True,
        text=True,
        **options,
    )


@pytest.mark.parametrize("name", _OUTPUTS)
def test_a_full_disk(name: str, tmp_path: Path) -> None:
    (tmp_path / name).symlink_to("/dev/full")
    assert "No space left" in refusal("report", *DEMO, "-o", tmp_path / name)


def test_a_disk_that_fills_keeps_the_old_output(tmp_path: Path, home: Path) -> None:
    (old := tmp_path / "profile.html").write_text("earlier")
    done = _limited(resource.RLIMIT_FSIZE, 1000, "report", *DEMO, "-o", old)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and str(old) in done.stderr
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "earlier"
    assert not list(home.rglob("*.partial"))


@pytest.mark.parametrize("option", ["--version", "--help"])
def test_a_full_standard_output(option: str) -> None:
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run([*UNSPOOL, option], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "No space" in done.stderr


def test_a_full_standard_error_costs_no_output(tmp_path: Path) -> None:
    with Path("/dev/full").open("wb") as full:
        subprocess.run(
            [*UNSPOOL, "report", *DEMO, "-o", tmp_path / "a.txt"], stderr=full, check=True
        )
    assert "read_sensor" in (tmp_path / "a.txt").read_text()


def _until_it_reads(pid: int) -> None:
    """Python does not handle a signal that comes just before a read until that read has ended."""
    until(lambda: "State:\tS" in Path(f"/proc/{pid}/status").read_text())


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, -15), (signal.SIGHUP, -1)]
)
def test_a_signal_while_it_reads(number: int, status: int, tmp_path: Path) -> None:
    (old := tmp_path / "a.txt").write_text("earlier")
    command = "env", "--default-signal", *UNSPOOL, "stack", "-", "-o", old
    with running(*command, stderr=subprocess.PIPE) as run:
        until(lambda: len(list(tmp_path.iterdir())) == 2)
        _until_it_reads(run.pid)
        run.send_signal(number)
        assert run.wait() == status and run.stderr.read().strip() in (b"", b"Aborted!")
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "earlier"


def test_sigterm_ends_the_first_process_of_a_container(tmp_path: Path) -> None:
    require("unshare", "pgrep")
    with running("unshare", "-Urpf", *UNSPOOL, "stack", "-", "-o", tmp_path / "a.txt") as run:
        until(lambda: any(tmp_path.iterdir()))
        _until_it_reads(pid := int(output("pgrep", "-P", run.pid)))
        os.kill(pid, signal.SIGTERM)
        assert run.wait(60) == 128 + signal.SIGTERM and not any(tmp_path.iterdir())


def test_too_little_memory(tmp_path: Path) -> None:
    (path := tmp_path / "maps").touch()
    os.truncate(path, 1 << 32)
    done = _limited(resource.RLIMIT_AS, 1 << 30, "symbolize", "--maps", path, input="")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "memory" in done.stderr


def test_no_thread_can_be_started(tmp_path: Path) -> None:
    """A thread's stack is as large as this limit, which is more than any address space."""
    done = _limited(resource.RLIMIT_STACK, 1 << 62, "report", *DEMO, "-o", tmp_path / "a.txt")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "no thread" in done.stderr
    assert not any(tmp_path.iterdir())


def test_ctrl_c_while_it_saves_what_it_has_learned(tmp_path: Path) -> None:
    interrupted_digest = (
        "import signal; from unspool.table.digest import Digest;"
        "Digest.text = lambda _: signal.raise_signal(signal.SIGINT);"
        "from unspool.cli import run; run()"
    )
    command = "env", "--default-signal", f"XDG_CACHE_HOME={tmp_path}", sys.executable, "-c"
    report = "report", *DEMO, "-o", tmp_path / "a.txt"
    done = subprocess.run([*command, interrupted_digest, *report], capture_output=True, text=True)
    assert done.returncode == -signal.SIGINT and "Traceback" not in done.stderr
    assert "read_sensor" in (tmp_path / "a.txt").read_text()


def test_runs_at_once_share_a_new_cache_and_an_output(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    alone, both = unspool("script", *DEMO).out, tmp_path / "both.txt"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    runs = [subprocess.Popen([*UNSPOOL, "script", *DEMO, "-o", both]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0] and both.read_text() == alone
    assert unspool("script", *DEMO).out == alone and not list(tmp_path.rglob("*.partial"))


def test_an_output_keeps_its_mode_and_may_have_the_longest_name(tmp_path: Path) -> None:
    (path := tmp_path / f"{'x' * 251}.txt").touch(0o600)
    unspool("report", *DEMO, "-o", path)
    assert "read_sensor" in path.read_text() and path.stat().st_mode & 0o777 == 0o600
