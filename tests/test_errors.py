"""What cannot be used gets one line and status 1; wrong usage gets status 2."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import DEMO, UNSPOOL, PerfData, demo_program, output, refusal, unspool
from tests.support import perfdata as perf


def _from_machine(name: str) -> bytes:
    recording = PerfData()
    recording.texts[perf.MACHINE] = name
    recording.sample(0x1000)
    return recording.as_file()


UNUSABLE = {
    "empty": b"",
    "not a perf.data": demo_program().file.read_bytes(),
    "cut off": DEMO[0].read_bytes()[:60],
    "damaged or cut off": DEMO[0].read_bytes()[:150],
    "no samples": PerfData().as_pipe(),
    "s390x": _from_machine("s390x"),
}


@pytest.mark.parametrize("cause", UNUSABLE)
@pytest.mark.parametrize("command", ["report", "script"])
def test_an_unusable_recording_leaves_the_output_alone(
    command: str, cause: str, tmp_path: Path
) -> None:
    path, old = tmp_path / "perf.data", tmp_path / "old.txt"
    path.write_bytes(UNUSABLE[cause])
    old.write_text("earlier")
    assert cause in refusal(command, path, "-o", old).removeprefix(f"unspool: {path}: ")
    assert old.read_text() == "earlier" and set(tmp_path.iterdir()) == {path, old}


def test_a_recording_that_is_not_there(tmp_path: Path) -> None:
    assert f"{tmp_path}/absent: No such file" in refusal("report", tmp_path / "absent")
    assert str(tmp_path) in refusal("report", tmp_path)


@pytest.mark.parametrize("option", ["--sysroot", "--debug-dir", "--vdso", "--kallsyms", "-o"])
def test_a_path_that_is_not_there(option: str, tmp_path: Path) -> None:
    assert "absent/a.txt" in refusal("report", *DEMO, option, tmp_path / "absent/a.txt")


def test_a_vdso_that_is_no_elf_file() -> None:
    assert "not an ELF file" in refusal("report", *DEMO, "--vdso", __file__)


def test_the_recording_is_not_overwritten(tmp_path: Path) -> None:
    (path := tmp_path / "perf.data").write_bytes(DEMO[0].read_bytes())
    assert "the recording itself" in refusal("script", path, "-o", path)
    assert path.read_bytes() == DEMO[0].read_bytes()


@pytest.mark.parametrize(
    "line", ["unwind", "diff", "report x --format=png", "report x -o x.png", "script x --top=1"]
)
def test_wrong_usage(line: str) -> None:
    out, err = unspool(*line.split(), status=2)
    assert out == "" and "Usage:" in err


def test_a_reader_that_has_seen_enough_is_no_error() -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen([*UNSPOOL, "script", "--json", *DEMO], stdout=pipe, stderr=pipe) as run:
        run.stdout.readline()
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 0)


def test_the_installed_command_is_the_module() -> None:
    assert (
        output(Path(sys.executable).with_name("unspool"), "--version") == unspool("--version").out
    )


@pytest.mark.parametrize("line", ["record -d nan true", "stack core --timeout nan"])
def test_seconds_must_be_a_number(line: str) -> None:
    assert "not a number of seconds" in unspool(*line.split(), status=2).err


def test_closed_standard_streams_cost_no_output_file(tmp_path: Path) -> None:
    command = [*UNSPOOL, "report", *DEMO, "-o", tmp_path / "top.txt"]
    subprocess.run(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *command], check=True)
    assert "read_sensor" in (tmp_path / "top.txt").read_text()


def test_ctrl_c_while_it_starts(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "click.py").write_text("raise KeyboardInterrupt")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert unspool("report", *DEMO, status=1).err.split() == ["Aborted!"]
