"""unspool.Session, its crashes, and the values that cross from one process to another."""

import copy
import gc
import multiprocessing
import os
import pickle
import shutil
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path

import pytest

import unspool
from benchmarks.fleet_inputs import BUGS
from tests.support import DEMO, Program, faults, output
from tests.support.faults import EIGHT
from tests.support.fleet import Fleet

_SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture
def session(fleet: Fleet) -> unspool.Session:
    return unspool.Session(debug_dir=fleet.builds)


def _pickled(value):
    return pickle.loads(pickle.dumps(value))


def _open_files() -> int:
    return len(list(Path("/proc/self/fd").iterdir()))


def _expect_the_fleets(crashes, fleet: Fleet) -> None:
    for crash, dump in zip(crashes, fleet.good, strict=True):
        assert (crash.source, crash.cause) == (str(dump.path), BUGS[dump.bug])
        assert f"{dump.bug} < " in crash.signature == unspool.signature(crash.thread)
        assert crash.arch == dump.build.row.replace("thumb", "arm")


def test_crashes_in_the_callers_process(session, fleet: Fleet, caplog) -> None:
    before = _open_files()
    crashes = list(session.crashes(fleet.folder))
    _expect_the_fleets(crashes, fleet)
    assert _open_files() - before < len(crashes) / 2  # the binaries alone
    assert [record.getMessage().split(": ")[0] for record in caplog.records] == [
        str(dump.path) for dump in fleet.dumps if not dump.bug
    ]
    counts = {
        g.signature.split()[2 + 2 * (g.cause == "bad-call")]: g.count
        for g in unspool.group(crashes)
    }
    assert counts == Counter(dump.bug for dump in fleet.good)


@pytest.mark.parametrize(
    "pool", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=_SPAWN)]
)
def test_crashes_on_an_executor(session, fleet: Fleet, pool) -> None:
    errors = []
    with pool(2) as executor:
        crashes = session.crashes([fleet.folder], executor=executor, on_error=errors.append)
        _expect_the_fleets(crashes, fleet)
        assert executor.submit(int).result() == 0  # it is still the caller's
    assert [type(error) for error in errors] == [unspool.UnspoolError]


def test_a_broken_pool_is_replaced(session, fleet: Fleet) -> None:
    with ProcessPoolExecutor(1, _SPAWN) as executor:
        assert executor.submit(os._exit, 1).exception()
        _expect_the_fleets(session.crashes(fleet.folder, executor=executor, jobs=2), fleet)


def test_an_executor_that_cannot_work_is_not_blamed_on_the_dumps(session, fleet: Fleet) -> None:
    class Lacking(Executor):
        def submit(self, *arguments):
            raise ModuleNotFoundError("No module named 'unspool'")

    with pytest.raises(unspool.UnspoolError, match=r"^the workers: .*No module named"):
        next(session.crashes(fleet.folder, executor=Lacking(), on_error=pytest.fail))


def test_one_unfit_worker_is_not_blamed_on_the_dumps(session, fleet: Fleet) -> None:
    class OneIsOld(ThreadPoolExecutor):
        versions = cycle([unspool.__version__, "0.0"])

        def submit(self, work, version, batch):
            return super().submit(work, next(self.versions), batch)

    with OneIsOld(1) as executor, pytest.raises(unspool.UnspoolError, match="it has unspool"):
        list(session.crashes(fleet.folder, executor=executor, on_error=pytest.fail))


def test_a_task_can_use_threads_of_its_own(no_hang) -> None:
    session = _pickled(unspool.Session(sysroot=DEMO[2]))
    with ThreadPoolExecutor(2) as executor:
        twice = session.profile([DEMO[0]] * 2, executor=executor)
    assert sum(row.cost for row in twice.stacks()) == 2 * len(list(session.open(DEMO[0])))


def test_a_debug_link_is_followed_for_each_path_that_a_file_ran_at(tmp_path: Path) -> None:
    """Only `first` has a debug file under its own folder."""
    built = faults.native(tmp_path / "build").file
    debug = tmp_path / f"root/usr/lib/debug/{tmp_path}/first/app.debug"
    debug.parent.mkdir(parents=True)
    output("objcopy", "--only-keep-debug", built, debug)
    output("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", built)
    for name in "first", "second":
        (folder := tmp_path / name).mkdir()
        faults.core_of([shutil.copy(built, folder), ""], folder, tmp_path / f"{name}.core")
        shutil.rmtree(folder)
    for order in ("first", "second"), ("second", "first"):
        session = unspool.Session(sysroot=tmp_path / "root", debug_dir=built.parent)
        found = {n: next(session.open(tmp_path / f"{n}.core")).frames[0].function for n in order}
        assert found == {"first": "level_8", "second": None}


def _threads(session: unspool.Session, path: Path) -> list[unspool.Stack]:
    return list(session.open(path))


@pytest.mark.parametrize(
    "pool", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=_SPAWN)]
)
def test_a_bad_dump_does_not_break_the_users_own_pool(session, fleet: Fleet, pool) -> None:
    with pool(2) as executor:
        futures = [executor.submit(_threads, session, dump.path) for dump in fleet.dumps]
    for future, dump in zip(futures, fleet.dumps, strict=True):
        if dump.bug:
            assert dump.bug in [frame.function for frame in future.result()[0].frames]
        else:
            assert isinstance(future.exception(), unspool.UnspoolError)


def test_stacks_and_errors_pickle(session, fleet: Fleet) -> None:
    (thread,) = session.open(fleet.good[0].path)
    sample = next(unspool.open(DEMO[0], sysroot=DEMO[2]))
    assert _pickled([thread, sample]) == [thread, sample]
    snapshot = _pickled(thread).snapshot
    assert snapshot.registers == thread.snapshot.registers
    with pytest.raises(unspool.UnspoolError, match="memory was left behind"):
        snapshot.memory(0, 1)
    assert unspool.Cursor(copy.copy(thread.snapshot)).step()

    error = _pickled(original := unspool.UnwindError("parse", unspool.End.NO_RULE))
    assert (type(error), str(error), error.end) == (type(original), str(original), "no-rule")


def test_a_signature_with_no_binary_survives_pickling(fleet: Fleet, tmp_path: Path) -> None:
    dump = next(dump for dump in fleet.good if dump.bug == "store_reading")
    (thread,) = unspool.open(dump.path, sysroot=tmp_path)
    assert "service+0x" in unspool.signature(thread) == unspool.signature(_pickled(thread))


def test_a_log_opens_as_a_dump_does(tmp_path: Path) -> None:
    (log := tmp_path / "console.log").write_text(
        "==7==ERROR: AddressSanitizer: SEGV on unknown address 0x000000000008 (pc 0x1130 T0)\n"
        "    #0 0x1130 in parse /src/a.c:7:2\n"
        "    #1 0x1190 in main /src/a.c:9:2\n"
    )
    (stack,) = _pickled(list(unspool.open(log)))
    assert [frame.function for frame in stack.frames] == ["parse", "main"]
    (crash,) = unspool.Session().crashes(tmp_path)
    assert (crash.signature, crash.time) == ("SIGSEGV in parse < main (null-pointer)", None)


def test_a_file_that_is_replaced_by_another_build(tmp_path: Path) -> None:
    session = unspool.Session()
    for flags in "-O2", "-O0":
        program: Program = faults.native(tmp_path / "build", flags)
        core = faults.kernel_core(program, "", tmp_path / f"core{flags}").core
        assert [frame.function for frame in next(session.open(core)).frames[:8]] == EIGHT
        shutil.rmtree(tmp_path / "build")


def test_a_closed_session_lets_go_and_sees_new_builds(fleet: Fleet, tmp_path: Path) -> None:
    dump, before = fleet.good[0], _open_files()
    with unspool.Session(debug_dir=tmp_path) as session:
        assert dump.bug not in next(session.crashes(dump.path)).signature
    shutil.copytree(dump.build.sysroot, tmp_path / "new")
    with session:
        assert dump.bug in next(session.crashes(dump.path)).signature
    gc.collect()
    assert _open_files() <= before


def test_a_long_loop_keeps_no_frames_of_earlier_dumps(session, fleet: Fleet, monkeypatch) -> None:
    monkeypatch.setattr("unspool.threads.unwinder._MOST_KEPT", 0)
    monkeypatch.setattr("unspool.threads.unwinder._LEAST_TARGETS", 3)
    monkeypatch.setattr("unspool.modules.locate._MOST_OPEN", 1)
    crashes = list(session.crashes(fleet.folder))
    _expect_the_fleets(crashes, fleet)
    assert len(session._unwinder().frames_of) <= 4 * max(len(c.thread.frames) for c in crashes)
    assert len(session._locator._binaries) < 8  # of four programs and four C libraries


def test_crashes_go_into_pandas(session, fleet: Fleet) -> None:
    import pandas

    table = pandas.DataFrame(session.crashes(fleet.folder))
    assert table.groupby("cause").size().to_dict() == Counter(BUGS[d.bug] for d in fleet.good)
    assert table["time"].diff().min() == pandas.Timedelta(minutes=1)
    groups = pandas.DataFrame(unspool.group(session.crashes(fleet.folder)))
    assert groups["count"].sum() == len(fleet.good)
