"""`--cluster`, with a real `dask scheduler` and `dask worker`s on loopback."""

import socket
import subprocess
from pathlib import Path

import pytest

import unspool
from benchmarks.fleet_inputs import dask_cluster
from tests.support import DEMO, UNSPOOL, faults
from tests.support.faults import parsed
from tests.support.fleet import Fleet, deadly, linked, run
from unspool.fleet import cluster


def test_a_cluster_gives_the_same_bytes_though_a_worker_dies(fleet: Fleet, tmp_path: Path) -> None:
    """The workers stand in another folder, and nothing restarts the one that dies."""
    linked(fleet.dumps, tmp_path / "dumps", {15: "once"})
    (tmp_path / "rootfs").symlink_to(fleet.builds / "thumb-1")
    stack = "stack", "dumps", "--debug-dir", "rootfs"
    commands = stack, (*stack, "--group", "--json"), ("report", DEMO[0], *DEMO)
    with dask_cluster(2, "--no-nanny", **deadly(tmp_path / "python")) as dask:
        for command in commands:
            here = run(*command, "--jobs", 1, cwd=tmp_path)
            there = run(*command, "--cluster", dask.address, cwd=tmp_path)
            assert (there.returncode, there.stdout) == (here.returncode, here.stdout)
            assert here.stdout and "Traceback" not in there.stderr
            assert sorted(there.stderr.splitlines()) == sorted(here.stderr.splitlines())
        assert sorted(worker.poll() or 0 for worker in dask.workers) == [-9, 0]


@pytest.mark.test_all
def test_a_dump_that_kills_every_worker_costs_only_itself(fleet: Fleet, tmp_path: Path) -> None:
    links = linked(fleet.good, tmp_path / "dumps", {20: "poison"})
    with dask_cluster(2, **deadly(tmp_path / "python")) as dask:
        options = "--debug-dir", fleet.builds, "--json", "--cluster", dask.address
        done = run("stack", tmp_path / "dumps", *options)
    killer = links.pop(20)
    assert [thread["source"] for thread in parsed(done.stdout)] == list(map(str, links))
    assert done.stderr.startswith(f"unspool: {killer}: ") and done.stderr.count("\n") == 1


@pytest.mark.test_all
def test_a_scheduler_that_dies_ends_the_run(fleet: Fleet) -> None:
    with dask_cluster(0) as dask:
        words = *UNSPOOL, "stack", *fleet.arguments, "--cluster", dask.address
        with faults.running(*words, stderr=subprocess.PIPE) as process:
            assert b"waiting for workers" in process.stderr.readline()
            dask.scheduler.kill()
            out, err = process.communicate(timeout=200)
    assert (process.returncode, out, err.count(b"\n")) == (1, b"", 1)
    assert err.startswith(f"unspool: {dask.address}: ".encode())


@pytest.mark.test_all
def test_a_cluster_with_no_workers_is_given_up(fleet: Fleet, monkeypatch) -> None:
    monkeypatch.setattr(cluster, "_GIVE_UP_SECONDS", 2)
    gives_up = pytest.raises(unspool.UnspoolError, match="it has no workers")
    with dask_cluster(0) as dask, cluster.dask_workers(dask.address, None) as workers, gives_up:
        faults.until(workers.while_waiting)


def test_an_address_where_no_scheduler_is(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        refused = pytest.raises(unspool.UnspoolError, match=f"^{address}: no Dask scheduler.*$")
        with refused, cluster.dask_workers(address, None):
            pass


def test_without_dask_the_extra_is_named(tmp_path: Path) -> None:
    (tmp_path / "distributed.py").write_text("raise ImportError")
    done = run("stack", tmp_path, "--cluster", "unused", PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "unspool[cluster]" in done.stderr
