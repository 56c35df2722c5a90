"""How a recording ends, what its command notices, and what happens when unspool falls behind."""

import fcntl
import os
import re
import signal
import subprocess
import termios
from pathlib import Path

import pytest

from tests.support import UNSPOOL, refusal, unspool
from tests.support.faults import running
from tests.support.recording import (
    children,
    cpu_seconds,
    let_run,
    recording_server,
    script,
    serving,
    wait_until,
    with_chain,
    workload,
)

pytestmark = pytest.mark.usefixtures("no_hang")

MAIN = "main_spin main_work main"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return workload("x86_64", tmp_path_factory.mktemp("control"))


@pytest.fixture
def path(tmp_path, program):
    return tmp_path / "out.data"


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_the_status_is_the_commands(ending, status, program, path):
    unspool("record", "-o", path, "sh", "-c", f"{program} deep; {ending}", status=status)
    assert any("deep_spin" in stack.functions for stack in script(path))


def test_the_command_starts_as_it_would_without_us(path):
    steps = "cat; env; ulimit -n; ls /proc/$$/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status"

    def seen(*before):
        command = ["sh", "-c", 'ulimit -Sn 200; exec "$@"', "-", *before, "sh", "-c", steps]
        environment = {name: os.environ[name] for name in ("PATH", "HOME")}
        return subprocess.run(command, input=b"typed\n", capture_output=True, env=environment)

    assert seen(*UNSPOOL, "record", "-o", path).stdout == seen().stdout


def test_ctrl_c_at_a_terminal(program, path):
    keyboard, terminal = os.openpty()

    def take_terminal():
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        os.dup2(terminal, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    asking = f'read word </dev/tty && test "$word" = go && exec {program} "$0"'
    command = *UNSPOOL, "record", "-o", path, "sh", "-c", asking
    os.write(keyboard, b"go\n")
    with serving(*command, start_new_session=True, preexec_fn=take_terminal) as job:
        os.write(keyboard, b"\x03")
        assert job.wait() == 128 + signal.SIGINT
    os.close(keyboard)
    os.close(terminal)
    with_chain(script(path), MAIN)
    assert "cut short" not in unspool("report", path, "--no-inline").err


def test_a_signal_to_us_alone_is_passed_on(program, path):
    with recording_server(program, path) as job:
        job.terminate()
        assert job.wait() == 128 + signal.SIGTERM
    with_chain(script(path), MAIN)


@pytest.mark.parametrize("interrupted", [True, False])
def test_a_process_is_recorded_until_ctrl_c_or_its_end(interrupted, program, path):
    with (
        serving(program) as process,
        running(*UNSPOOL, "record", "-o", path, "--pid", process.pid) as job,
    ):
        wait_until(lambda: len(list(Path(f"/proc/{job.pid}/task").iterdir())) > 2)  # it has begun
        let_run(process.pid, 0.2)
        job.send_signal(signal.SIGINT) if interrupted else process.stdin.close()
        assert job.wait() == 0
        assert not interrupted or process.poll() is None
    with_chain(script(path), "thread_spin thread_work thread_main")


def test_it_ends_with_the_command_though_a_child_lives_on(path):
    with running(*UNSPOOL, "record", "-o", path, "sh", "-c", "exec 3<&0; cat <&3 &") as job:
        assert job.wait() == 0
        job.stdin.write(b"still here\n")
        assert job.stdout.readline() == b"still here\n"
        job.stdin.close()


def test_the_duration_ends_a_command(path):
    unspool("record", "-d", 0.1, "-o", path, "sleep", 1000)
    assert path.exists()


def test_nothing_runs_or_is_replaced_after_an_error(path):
    path.write_text("earlier")
    assert "nonesuch: cannot be run" in refusal("record", "-o", path, "nonesuch")
    assert "cannot be written" in refusal("record", "-o", path / "below", "rm", path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def _with_one_stopped(program, path, which):
    """For far longer than a ring holds. Gives the summary and the CPU time of the command."""
    with recording_server(program, path, "-F", 2000, "--stack-size", 32768) as job:
        command, drainer = children(job.pid)
        stopped = {"unwinder": job.pid, "drainer": drainer}[which]
        os.kill(stopped, signal.SIGSTOP)
        let_run(command, 1.2)
        os.kill(stopped, signal.SIGCONT)
        seconds = cpu_seconds(command)
        return job.communicate()[1].decode(), seconds


def test_a_slow_unwinder_loses_nothing(program, path):
    err, seconds = _with_one_stopped(program, path, "unwinder")
    assert "lost" not in err
    assert len(script(path)) > 0.8 * 2000 * seconds


def test_lost_samples_are_counted_and_kept_in_the_file(program, path):
    err, seconds = _with_one_stopped(program, path, "drainer")
    line = re.search(r"([\d,]+) samples were lost; .* --frequency.*", err)
    total = int(line[1].replace(",", "")) + len(script(path))
    assert total == pytest.approx(2000 * seconds, rel=0.2)
    assert line[0] in unspool("report", path, "--no-inline").err
