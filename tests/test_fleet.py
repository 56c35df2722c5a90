"""`stack` on folders and with several jobs. What a dump must show is known from its making."""

import contextlib
import gzip
import os
import pty
import random
import shutil
import signal
import subprocess
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from benchmarks.fleet_inputs import BUGS
from tests.support import UNSPOOL, Program, faults, refusal, unspool
from tests.support.faults import parsed
from tests.support.fleet import Fleet, deadly, linked, run


def _bug_of(functions) -> str:
    return next(name for name in functions if name in BUGS)


def test_a_folder_is_read_in_the_order_of_its_names(fleet: Fleet) -> None:
    out, err = unspool("stack", "--json", *fleet.arguments, status=1)
    found = [(t["source"], _bug_of(t.functions), t["cause"]["kind"]) for t in parsed(out)]
    assert found == [(str(d.path), d.bug, BUGS[d.bug]) for d in fleet.good]
    (damaged,) = (dump.path for dump in fleet.dumps if not dump.bug)
    assert err.startswith(f"unspool: {damaged}: it is empty") and err.count("\n") == 1


@pytest.mark.parametrize("view", ["--registers", "--group", "--group --json"])
def test_any_number_of_jobs_gives_the_same_bytes(fleet: Fleet, view: str) -> None:
    """With one architecture's binaries, so that every worker has the same files to warn of."""
    arguments = "stack", fleet.folder, "--debug-dir", fleet.builds / "thumb-1", *view.split()
    one, three = (unspool(*arguments, "--jobs", jobs, status=1) for jobs in (1, 3))
    assert one == three and "store_reading" in one.out
    warnings = [line for line in one.err.splitlines() if "warning" in line]
    assert len(warnings) == len(set(warnings)) >= 3


def test_many_dumps_show_as_each_does_alone(fleet: Fleet) -> None:
    paths, options = [dump.path for dump in fleet.good[:5]], ("--debug-dir", fleet.builds)
    alone = "".join(unspool("stack", path, *options, "--disassemble").out for path in paths)
    assert unspool("stack", *paths, *options, "--disassemble", "-j2").out == alone


def test_groups_have_their_dumps_builds_and_times(fleet: Fleet) -> None:
    groups = parsed(unspool("stack", "--group", "--json", *fleet.arguments, status=1).out)
    assert [group["count"] for group in groups] == sorted(
        Counter(dump.bug for dump in fleet.good).values(), reverse=True
    )
    for group in groups:
        dumps = [dump for dump in fleet.good if dump.bug == _bug_of(group.functions)]
        assert group["sources"] == [str(dump.path) for dump in dumps]
        programs = (Program(*dump.build, "/bin/service") for dump in dumps)
        assert {build["build_id"]: build["crashes"] for build in group["builds"]} == Counter(
            program.build_id.hex() for program in programs
        )
        assert all(build["program"].endswith("/bin/service") for build in group["builds"])
        times = [datetime.fromtimestamp(dump.path.stat().st_mtime, UTC) for dump in dumps]
        assert [group["first_time"], group["last_time"]] == [
            time.isoformat() for time in (times[0], times[-1])
        ]


def test_what_else_lies_in_a_folder(fleet: Fleet, tmp_path: Path) -> None:
    folder = tmp_path / "dumps"
    (link,) = linked(fleet.good[:1], folder, {})
    (folder / "README").write_text("From the boards in the lab.\n")
    (folder / "core.1.json").write_text("{}\n")
    shutil.copy(fleet.builds / "thumb-1/bin/service", folder)
    (folder / ".000.partial").write_bytes(b"\x7fELF")
    (folder / "again").symlink_to(".")
    (folder / "latest").symlink_to("README")
    os.mkfifo(folder / "pipe")
    output = folder / "out.jsonl"
    for _ in range(2):  # the second time the output is there
        err = unspool("stack", folder, "--debug-dir", fleet.builds, "--json", "-o", output).err
        assert err == f"unspool: warning: left out what is no dump: {folder}/README and 2 more\n"
        assert [thread["source"] for thread in parsed(output.read_text())] == [str(link)]

    (folder / "core.2").write_text("502 Bad Gateway\n")
    (folder / "lost").symlink_to("nowhere")
    lines = unspool("stack", folder, "--debug-dir", fleet.builds, status=1).err.splitlines()
    assert [line.split(": ")[1] for line in lines[:2]] == [f"{folder}/core.2", f"{folder}/lost"]


def test_with_no_good_dump_there_is_no_output(tmp_path: Path) -> None:
    (folder := tmp_path / "dumps").mkdir()
    assert "it holds no dump" in refusal("stack", folder, "-o", tmp_path / "out")
    (folder / "core").touch()
    assert "it is empty" in refusal("stack", folder, "--group", "-o", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [folder]
    (folder / "core").write_bytes(b"\x7fELF")
    assert "one of the dumps" in refusal("stack", folder, "-o", folder / "core")


@pytest.mark.parametrize("kept", [1000, 10_000])
def test_a_damaged_packed_dump_gets_one_line(fleet: Fleet, tmp_path: Path, kept: int) -> None:
    """The first is cut among its notes, and the second in its memory."""
    whole = next(dump.path for dump in fleet.good if dump.path.suffix == ".core")
    damaged = tmp_path / "core.gz"
    damaged.write_bytes(gzip.compress(whole.read_bytes()[:kept]) + random.Random(0).randbytes(99))
    err = run("stack", whole, damaged, "--debug-dir", fleet.builds).stderr
    (line,) = (line for line in err.splitlines() if str(damaged) in line)
    assert "its gzip data is damaged" in line


def test_messages_have_the_paths_as_they_were_given(fleet: Fleet, tmp_path: Path) -> None:
    (tmp_path / "b").mkdir()
    (bad := tmp_path / "bad.core").touch()
    done = run("stack", bad, fleet.good[0].path, "--debug-dir", "b", "--sysroot", ".", cwd=tmp_path)
    assert done.stderr.startswith(f"unspool: {bad}: ") and "not found in ., b;" in done.stderr


def test_standard_input_among_files(fleet: Fleet) -> None:
    first, piped, last = fleet.good[:3]
    arguments = first.path, "-", last.path, "--debug-dir", fleet.builds, "-j2"
    threads = faults.stack(*arguments, stdin=piped.path.read_bytes())
    assert [_bug_of(thread.functions) for thread in threads] == [first.bug, piped.bug, last.bug]


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_death_costs_only_a_dump_that_kills(fleet: Fleet, tmp_path: Path, jobs: int) -> None:
    suffixes = {3: "once", 20: "poison", 21: "poison", len(fleet.good) - 1: "poison"}
    links = linked(fleet.good, tmp_path / "dumps", suffixes)
    (scratch := tmp_path / "scratch").mkdir()
    variables = deadly(tmp_path / "python") | {"TMPDIR": str(scratch)}
    arguments = tmp_path / "dumps", "--debug-dir", fleet.builds, "--json", "--jobs", jobs
    done = run("stack", *arguments, **variables)
    killers = [str(link) for link in links if link.name.endswith("poison")]
    assert [thread["source"] for thread in parsed(done.stdout)] == [
        str(link) for link in links if str(link) not in killers
    ]
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == killers
    assert done.returncode == 1 and (tmp_path / "dumps/.done").exists()
    assert not list(scratch.iterdir())


@contextlib.contextmanager
def _waiting_at_a_pipe(fleet: Fleet, tmp_path: Path, *options: object, **streams):
    """A run that has read all the fleet's dumps, and then waits for one more from a pipe."""
    os.mkfifo(pipe := tmp_path / "pipe")
    paths = [dump.path for dump in fleet.good]
    words = [
        *UNSPOOL,
        "stack",
        *paths,
        pipe,
        paths[0],
        "--debug-dir",
        fleet.builds,
        "-j2",
        *options,
    ]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    with subprocess.Popen(list(map(str, words)), start_new_session=True, **streams) as process:
        try:
            with pipe.open("wb") as writer:
                yield process, writer
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(
    fleet: Fleet, tmp_path: Path, number: signal.Signals
) -> None:
    """A worker that lived on would keep the output open."""
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    with _waiting_at_a_pipe(fleet, tmp_path, "--group", env=environment) as (process, _):
        if number != signal.SIGKILL:  # not even one that is stopped
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            os.kill(int(children.read_text().split()[0]), signal.SIGSTOP)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        _, err = process.communicate(timeout=60)
    assert process.returncode and b"Traceback" not in err
    assert number == signal.SIGKILL or not list(scratch.iterdir())


def test_each_dump_is_written_before_the_last_is_read(fleet: Fleet, tmp_path: Path) -> None:
    with (
        (tmp_path / "out").open("wb") as out,
        _waiting_at_a_pipe(fleet, tmp_path, "--json", stdout=out),
    ):
        assert len(parsed((tmp_path / "out").read_text())) == len(fleet.good)


def test_a_terminal_gets_a_progress_bar(fleet: Fleet, tmp_path: Path) -> None:
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with _waiting_at_a_pipe(fleet, tmp_path, "--group", stderr=theirs, env=environment) as waiting:
        process, writer = waiting
        os.close(theirs)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.6)  # a short run gets none
        writer.write(fleet.good[0].path.read_bytes())
        writer.close()
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while more := terminal.read(4096):
                shown += more
        assert process.wait() == 0
    assert b"%d/%d" % (len(fleet.good) + 1, len(fleet.good) + 2) in shown


def test_workers_leave_what_they_learned_in_the_cache(fleet: Fleet, empty_cache: None) -> None:
    arguments = "stack", *fleet.arguments, "--jobs", 2
    cold, warm = (run(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr for _ in range(2))
    assert "unspool.symbolize.dwarf_lines" in cold and "unspool.symbolize.dwarf_lines" not in warm


def test_options_that_go_with_dumps() -> None:
    assert "go with dumps" in unspool("stack", "-p", 1, "--jobs", 2, status=2).err
