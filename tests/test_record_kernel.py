"""What `record` asks of the kernel, and what it says when the kernel refuses."""

import contextlib
import struct
import subprocess

import pytest

from tests.support import UNSPOOL, require, unspool
from tests.support.agents import without_perf
from tests.support.faults import running
from tests.support.recording import (
    PARANOID,
    script,
    with_chain,
    without_privileges,
    workload,
)
from unspool.sources.live import sampler
from unspool.sources.live.plan import Counter, Sampling


# The masks are those in recordings that each machine's own perf made. With SVE, perf adds VG (bit
# 46), for which the kernel refuses a software event.
@pytest.mark.parametrize(
    ("machine", "mask"),
    [
        ("x86_64", 0xFF0FFF),
        ("aarch64", 0x1FFFFFFFF),
        ("armv8l", 0x1FFFFFFFF),  # a 32-bit system's name for a 64-bit kernel
        ("armv7l", 0xFFFF),
        ("riscv64", 0xFFFFFFFF),
        ("ppc64le", 0x1FFFFFFFFFFF),
    ],
)
def test_the_registers_that_are_asked_for(machine, mask, monkeypatch):
    class Asked(Exception):
        pass

    def kernel(attr, tid, cpu):
        raise Asked(attr)

    uname = sampler.os.uname_result(("Linux", "target", "6.1.0", "#1", machine))
    monkeypatch.setattr(sampler.os, "uname", lambda: uname)
    monkeypatch.setattr(sampler, "_open_event", kernel)
    with pytest.raises(Asked) as asked:
        sampler.Sampler(
            "app", Sampling((Counter.named("cpu-clock"),), 99, 4096, False, None), [1], True
        )
    fields, registers, stack_size = struct.unpack_from("24xQ48xQI", asked.value.args[0])
    assert (registers, stack_size) == (mask, 4096)
    assert fields >> 12 & 3 == 3  # PERF_SAMPLE_REGS_USER and PERF_SAMPLE_STACK_USER


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return workload("x86_64", tmp_path_factory.mktemp("kernel"))


@pytest.fixture
def record(tmp_path, program):
    def run(before, *arguments, status=1):
        command = [*before, *UNSPOOL, "record", "-o", tmp_path / "out.data", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        if status:
            assert done.stderr.count("\n") == 1 and not (tmp_path / "out.data").exists()
        return done.stderr

    return run


@pytest.fixture
def ordinary_user(program):
    if PARANOID.read_text().strip() != "2":
        pytest.skip("needs sysctl kernel.perf_event_paranoid=2")
    return without_privileges()


def test_an_ordinary_user_gets_user_frames(record, ordinary_user, program, tmp_path):
    assert "perf_event_paranoid=1" in record(ordinary_user, program, "sleep", status=0)
    stacks = script(tmp_path / "out.data")
    with_chain(stacks, "main_spin main_work main")
    assert "kernel" not in {kind for stack in stacks for kind in stack.column("kind")}


@pytest.mark.parametrize(
    ("arguments", "level"), [("--all -d 1", 0), ("--off-cpu true", 1), ("-e cpu-clock:k true", 1)]
)
def test_the_paranoid_level_to_set(arguments, level, record, ordinary_user):
    err = record(ordinary_user, *arguments.split())
    assert f"sysctl kernel.perf_event_paranoid={level}" in err


def test_a_containers_filter(record, tmp_path):
    err = record([without_perf("x86_64", tmp_path, "-DREFUSAL=EPERM")], "true")
    assert "seccomp" in err and "--cap-add PERFMON" in err


def test_the_locked_memory_limit(ordinary_user, program):
    """Each recording takes smaller rings, until the user's allowance is gone."""
    require("prlimit")
    command = *ordinary_user, "prlimit", "--memlock=0", *UNSPOOL, "record", "-o", "/dev/null"
    with contextlib.ExitStack() as jobs:
        for _ in range(8):
            job = jobs.enter_context(running(*command, program, "serve", stderr=subprocess.PIPE))
            if not job.stdout.readline():
                break
        err = job.communicate()[1].decode()
    assert job.returncode == 1 and "ulimit -l is 0" in err and "perf_event_mlock_kb" in err


def test_other_refusals(record):
    assert "perf_event_max_sample_rate" in record([], "-F", "900000000", "true")
    assert "no such process" in record([], "--pid", str(2**31 - 1))


@pytest.mark.parametrize("words", ["", "--all true", "--raw -o x.svg true", "-e nonesuch true"])
def test_wrong_usage(words):
    assert "Usage:" in unspool("record", *words.split(), status=2).err
