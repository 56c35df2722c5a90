"""The backtraces in a log as stacks: `symbolize --json`, `symbolize --group` and `stack LOG`."""

import json
import re
import shutil
import signal
import subprocess
import zipfile
from itertools import zip_longest

import pytest

from tests.support import Stack, build, refusal, unspool
from tests.support.chain import chain
from tests.support.logs import android_frame, tombstone
from tests.support.running import INCLUDE, functions

_CRASHES = """
#include <unspool.h>
#define KEEP __attribute__((noipa))
KEEP int first(int *p) { return *p + 1; }
KEEP int second(int *p) { return *p + 2; }
void *at[8];
KEEP int asks(void) { return unspool_print_addresses(2, at, unspool_backtrace(at, 8)) + 1; }
KEEP int asks_again(void) { return asks() + 1; }
int main(int count, char **words)
{
    unspool_install_crash_handler(-1, 2);
    if (words[1][0] == 'a') return asks() + asks_again() == 77;
    return (words[1][0] == '1' ? first : second)((int *)0x18) + 1;
}
"""
_FREED = """
#include <stdlib.h>
#define KEEP __attribute__((noipa))
KEEP int *make(void) { int *volatile p = malloc(8); return p; }
__attribute__((always_inline)) static inline int peek(volatile int *p) { return *p; }
KEEP int use(int *p) { return peek(p) + 1; }
int main(int count) { int *p = make(); free(p); return use(count > 1 ? (int *)8 : p) + 1; }
"""


def _json(*arguments, stdin=""):
    out = unspool(*arguments, "--json", stdin=stdin.encode()).out
    return [Stack(json.loads(line)) for line in out.splitlines()]


def _interleaved(*logs):
    lines = zip_longest(*(log.splitlines(keepends=True) for log in logs), fillvalue="")
    return "".join(line for together in lines for line in together)


def _said(program, *arguments, **environment):
    command = [program.file, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment).stderr


@pytest.fixture(scope="module")
def crashes(tmp_path_factory):
    return build("x86_64", tmp_path_factory.mktemp("header"), _CRASHES, f"-O1 -g -I{INCLUDE}")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return chain("aarch64", tmp_path_factory.mktemp("android"), flags="-shared")


def test_the_headers_backtraces_from_processes_that_print_at_once(crashes, tmp_path):
    text = "booting\n" + _interleaved(*(_said(crashes, which) for which in "121"))
    (log := tmp_path / "console.log").write_text(re.sub(r"(?m)^(.+)", r"[ 1.5] \1\r", text))
    stacks = sorted(_json("symbolize", log), key=lambda stack: stack["source"])
    assert [(s["source"], s.functions[:2], s["end"]) for s in stacks] == [
        (f"{log}:{line}", [name, "main"], "outermost")
        for line, name in enumerate(("first", "second", "first"), 2)
    ]
    assert [s["tid"] for s in stacks] == list(map(int, re.findall(r"(\d+) begin", text)))
    assert stacks[0]["signal"] == {"number": signal.SIGSEGV, "name": "SIGSEGV", "address": "0x18"}
    assert _json("stack", log) == _json("symbolize", log)

    groups = _json("symbolize", log, "--group")
    assert [(g["count"], g.functions[0]) for g in groups] == [(2, "first"), (1, "second")]
    assert sorted(groups[0]["sources"]) == [f"{log}:2", f"{log}:4"]
    assert unspool("stack", log, "--group").out == unspool("symbolize", log, "--group").out
    assert [g["count"] for g in _json("stack", log, log, "--group")] == [4, 2]
    shown = unspool("stack", log, "--registers", "--disassemble").out
    assert (
        f"{log}:2: x86_64, 1 thread" in shown and shown.count("\n=> ") == shown.count(" rsp ") == 3
    )


def test_backtraces_of_addresses_alone(crashes, tmp_path):
    log = _said(crashes, "ask")
    chains = [["asks", "main"], ["asks", "asks_again"]]
    assert [stack.functions[:2] for stack in _json("symbolize", stdin=log)] == chains
    picked = "".join(re.findall(r".* #\d.*\n", log))  # as by grep
    assert [stack.functions[:2] for stack in _json("symbolize", stdin=picked)] == chains

    moved = shutil.move(crashes.file, tmp_path / "moved")
    groups = _json("symbolize", "--group", stdin=log * 2)
    shutil.move(moved, crashes.file)
    assert [(group["count"], group.functions[0]) for group in groups] == [(2, None), (2, None)]
    assert groups[0]["frames"][0]["build_id"] == crashes.build_id.hex()


def test_a_file_with_no_backtrace(tmp_path):
    (log := tmp_path / "log").write_text("#0  0x401136 in main () at a.c:3\npc 0x401136\n")
    assert "not a core or a minidump" in refusal("stack", log)
    out, err = unspool("symbolize", log, "--json")
    assert out == "" and "holds no backtrace" in err


def test_a_sanitizers_error_is_one_stack_whoever_names_it(tmp_path):
    program = build("x86_64", tmp_path, _FREED, "-O1 -g -fsanitize=address")
    log = "".join(
        _said(program, *arguments, ASAN_OPTIONS=f"symbolize={names}")
        for arguments in ((), ("wild",))
        for names in (0, 1)
    )
    stacks = _json("symbolize", stdin=log)
    assert [s["pid"] for s in stacks] == list(map(int, re.findall(r"==(\d+)==ERROR", log)))
    assert [s["signal"] and s["signal"]["address"] for s in stacks] == [None, None, "0x8", "0x8"]
    for stack in stacks:
        assert stack.functions[:3] == ["peek", "use", "main"]
        assert stack.column("kind")[:3] == ["inline", "call", "call"]
        assert stack.column("line")[:3] == [5, 6, 7]


def test_each_leak_and_each_undefined_operation_is_a_stack():
    log = """\
==41==ERROR: LeakSanitizer: detected memory leaks
Direct leak of 8 byte(s) in 1 object(s) allocated from:
    #0 0x5555555551b0 in make /src/s.c:9
Indirect leak of 8 byte(s) in 1 object(s) allocated from:
    #0 0x5555555551c0 in Tree::grow(int, char const*) const src/tree.cc:4:2
SUMMARY: LeakSanitizer: 16 byte(s) leaked in 2 allocation(s).
WARNING: ThreadSanitizer: data race (pid=42)
  Write of size 4 at 0x5555569ca258 by thread T1:
    #0 worker /src/s.c:6:27 (app+0xd00ff)
  Previous write of size 4 at 0x5555569ca258 by thread T2:
    #0 other /src/s.c:7:27 (app+0xd01ff)
s.c:10:28: runtime error: signed integer overflow: 2 + 2147483647 cannot be represented
    #0 0x555555581e41 in over /my src/s.c:10:28
"""
    stacks = _json("symbolize", stdin=log)
    assert [(s["pid"], *s.functions, *s.column("file")) for s in stacks] == [
        (41, "make", "/src/s.c"),
        (41, "Tree::grow(int, char const*) const", "src/tree.cc"),
        (42, "worker", "/src/s.c"),
        (None, "over", "/my src/s.c"),
    ]


def test_glibcs_backtraces(tmp_path):
    program = chain("x86_64", tmp_path)
    lines = [f"{program.path}[{program[f'{name}_return']:#x}]\n" for name in ("leaf", "middle")]
    log = "".join(["one:\n", *lines, "two:\n", lines[1], "/lib/libx.so(_Z1fi+0x1a) [0x7f001a]\n"])
    stacks = _json("symbolize", "--sysroot", program.sysroot, stdin=log)
    assert [stack.functions for stack in stacks] == [["leaf", "middle"], ["middle", "f(int)"]]


def _frames(library, path, **options):
    """Android takes 4 from a return address."""
    places = library.symbols["leaf_return"] - 4, library.symbols["middle_return"] - 4
    return [android_frame(n, library, at, path, **options) for n, at in enumerate(places)]


def test_tombstones(library):
    crashed = [
        *_frames(library, "/data/app/~~x==/lib/arm64/libapp.so"),
        "      #02 pc 00000000000a9500  /system/lib64/libart.so (art::Run(int)+64) (BuildId: 1dfc)",
        "      #03 pc 0000007f00001234  <anonymous:7f00000000>",
        "deallocated by thread 8:",
        android_frame(0, library, library.symbols["root"]),
    ]
    idle = [android_frame(0, library, library.symbols["bare"])]
    log = _interleaved(tombstone(10, crashed, idle), tombstone(20, crashed))
    options = "symbolize", "--debug-dir", library.sysroot
    first, second, third = sorted(_json(*options, stdin=log), key=lambda s: s["tid"])
    assert (first["tid"], first["signal"], first.functions) == (10, None, ["bare"])
    assert (second["pid"], second["tid"], second["comm"]) == (10, 11, "Render Thread")
    assert second["signal"]["address"] == "0x18"
    assert second.functions == third.functions == ["leaf", "middle", "art::Run(int)", None]
    # The first is a pc, though it is at a call. The second becomes the return address.
    assert second.addresses[:2] == [
        library.symbols["leaf_return"] - 4,
        library.symbols["middle_return"],
    ]
    assert [group["count"] for group in _json(*options, "--group", stdin=log)] == [2]


@pytest.mark.parametrize("has_id", [True, False])
@pytest.mark.parametrize("inner", ["", "!libapp.so"])
def test_a_library_in_an_apk(library, inner, has_id, tmp_path):
    (folder := tmp_path / "data/app").mkdir(parents=True)
    with zipfile.ZipFile(folder / "base.apk", "w") as apk:
        member = zipfile.ZipInfo("lib/arm64-v8a/libapp.so")
        member.extra = bytes(0x4000 - 30 - len(member.filename))  # as zipalign pads it
        apk.writestr(member, library.file.read_bytes())
    path = f"/data/app/base.apk{inner} (offset 0x4000)"
    log = tombstone(10, _frames(library, path, has_id=has_id)).encode()
    out, err = unspool("symbolize", "--sysroot", tmp_path, stdin=log)
    assert (functions(re.sub(r".* DEBUG .*", "", out)), err) == (["leaf", "middle"], "")
    if inner or has_id:
        (tmp_path / "build").mkdir()
        shutil.copy(library.file, tmp_path / "build/libapp.so")
        (stack,) = _json("symbolize", "--debug-dir", tmp_path / "build", stdin=log.decode())
        assert stack.functions == ["leaf", "middle"]


def test_androids_frames_need_the_same_build(library, tmp_path):
    bare = library.symbols["bare"]
    moved = android_frame(0, library, bare, "/data/app/~~x==/program")
    assert _json("symbolize", "--sysroot", library.sysroot, stdin=moved)[0].functions == ["bare"]
    other = chain("aarch64", tmp_path, flags="-shared", more="nop")
    for line in (
        android_frame(0, other, bare),
        android_frame(0, library, bare, more=" (another+24)", has_id=False),
    ):
        out, err = unspool("symbolize", "--sysroot", library.sysroot, stdin=line.encode())
        assert out == line and "does not match" in err


@pytest.mark.usefixtures("no_hang")
def test_long_lines_and_escapes():
    starts = "#0 0x1 in ", "#00 pc 1 /a (", "a[1]: segfault at 0 ip 1 sp 2 in ", "pid: 1, tid: 1, "
    fillers = " ", "(", " in ", "#0 pc 1 ", "[1]: ", ":1", "a", "Code: 00"
    log = "".join(
        f"{start}{fill * (50_000 // len(fill))}\n" for start in starts for fill in fillers
    )
    log += "==1==ERROR: AddressSanitizer: x\n #0 0x1 in f\x1b]0;x\x07 /a\x1b[2J.c:1\n"
    assert unspool("symbolize", stdin=log.encode()).out == log
    out = unspool("symbolize", "--group", stdin=log.encode()).out
    assert "f\\x1b]0;x\\x07" in out and "\x1b" not in out


def test_a_logged_crash_has_the_cause_that_its_lines_show(crashes, library):
    (printed,) = _json("symbolize", stdin=_said(crashes, "1"))
    assert printed["cause"] == {"kind": "null-pointer", "message": "a read of 0x18"}

    log = tombstone(10, _frames(library, "/system/lib64/libapp.so"))
    for address, kind in ("0x18", "null-pointer"), ("0x7f00badbad00", "bad-address"):
        given = re.sub(r"addr 0x0*18", f"addr {address}", log)
        (group,) = _json("symbolize", "--group", "--debug-dir", library.sysroot, stdin=given)
        assert group["cause"]["kind"] == kind and group["signature"].endswith(f"({kind})")
