"""The Firefox Profiler's format, read by its profiler-cli."""

import gzip
import json

from .support.command import DEMO
from .support.exports import ROWS, as_callgrind, costs_of, export, reported, summed, timed_recording
from .support.viewers import firefox_costs, firefox_profiler


def test_a_real_recording_has_the_reported_costs(tmp_path):
    file = export(tmp_path, "x.json.gz", *DEMO)
    assert json.loads(gzip.decompress(file.read_bytes()))["meta"]["symbolicated"]
    with firefox_profiler(file) as ask:
        assert firefox_costs(ask, {"threadHandle": "t-0"}) == reported(*DEMO)


def test_every_shape_of_stack_has_its_costs(tmp_path):
    with firefox_profiler(export(tmp_path, "x.json", as_callgrind(summed(ROWS), tmp_path))) as ask:
        threads = ask("thread", "list")["threads"]
        assert len({thread["tid"] for thread in threads}) == len(threads) == 4
        for thread in threads:
            comm, event = thread["name"].rstrip(")").split(" (")
            rows = [row for row in ROWS if row.comm == comm]
            assert firefox_costs(ask, thread) == costs_of(rows, event)


def test_lines_inlining_and_categories(tmp_path):
    """profiler-cli shows these only beside a source or a symbol server's answer."""
    profile = json.loads(
        export(tmp_path, "x.json", as_callgrind(summed(ROWS), tmp_path)).read_text()
    )
    shared, found = profile["shared"], set()
    frames, functions, strings = shared["frameTable"], shared["funcTable"], shared["stringArray"]
    for n, function in enumerate(frames["func"]):
        source, symbol = functions["source"][function], frames["nativeSymbol"][n]
        found.add(
            (
                strings[functions["name"][function]],
                None if source is None else strings[shared["sources"]["filename"][source]],
                frames["line"][n],
                frames["inlineDepth"][n],
                None if symbol is None else strings[shared["nativeSymbols"]["name"][symbol]],
                profile["meta"]["categories"][frames["category"][n]]["name"],
            )
        )
    assert found >= {
        ("load", "s.h", 2, 2, "sort", "User"),
        ("skip", None, None, 0, "skip", "User"),
        ("eval", "e.c", None, 0, "eval", "User"),  # a line of ops.h is none of e.c
        ("vfs_write", None, None, 0, "vfs_write", "Kernel"),
        ("[stack-truncated]", None, None, 0, None, "Cut stack"),
    }


def test_threads_have_their_samples_at_their_times(tmp_path):
    file = export(tmp_path, "x.json", *timed_recording(tmp_path), "--weight", "period")
    with firefox_profiler(file) as ask:
        threads = {thread["name"]: thread for thread in ask("thread", "list")["threads"]}
        worker = threads.pop(r"w\xfe\x0a<b> (cpu-clock)")
        assert sorted(threads) == ["app (cpu-clock)", "app (page-faults)"]
        assert (worker["pid"], worker["tid"], worker["processName"]) == ("100", 101, "app")
        ask("zoom", "push", "0.009,0.027")  # seconds: its samples are 5, 7, 11 and 13
        assert firefox_costs(ask, worker) == {"entry": (0, 2), r"bad\xff": (2, 2)}  # ms


def test_an_empty_profile(tmp_path):
    file = export(tmp_path, "x.json", as_callgrind(summed([]), tmp_path))
    with firefox_profiler(file) as ask:
        assert [thread["name"] for thread in ask("thread", "list")["threads"]] == ["[no samples]"]
