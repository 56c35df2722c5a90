"""How `stack` shows a crash: text, registers, code, order and groups."""

import re
from pathlib import Path

import pytest

from tests.support import DEMO, Program, binutil, faults, output, script, unspool
from tests.support.faults import CHAINS, EIGHT, Crash, chain, stack
from tests.support.placing import moved


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return faults.native(tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="module")
def crash(program: Program) -> Crash:
    return faults.kernel_core(program, "threads", program.sysroot.parent / "threads.core")


def _numbered(text: str) -> list[tuple[int, str]]:
    return [(int(n), name) for n, name in re.findall(r"#(\d+) +[0-9a-f]+ ([^\s+]+)", text)]


def test_threads_with_one_stack_are_shown_once(crash: Crash) -> None:
    title, first, *others, _ = unspool("stack", crash.core).out.split("\n\n")
    title, command = title.split("\n")
    assert title == f"{crash.core}: x86_64, pid {crash.tids[0]}, 4 threads"
    assert re.fullmatch(r"Command: /.*/bin/faults threads", command)
    assert re.match(r"Thread \d+ \(faults\): SIGSEGV at 0x18\n", first)
    assert _numbered(first)[:9] == list(enumerate(CHAINS["threads"]))
    assert f"faults.c:{faults.FAULT_LINE}\n" in first and len(others) == 2
    (idlers,) = (block.splitlines()[0] for block in others if " idle+" in block)
    assert sorted(map(int, re.findall(r"\d+", idlers))) == sorted(crash.tids[1:])


def test_an_overflow_is_folded_in_text_and_whole_in_json(program: Program, tmp_path: Path) -> None:
    core = faults.kernel_core(program, "overflow", tmp_path / "a.core").core
    (thread,) = stack(core)
    *recursion, outer = chain(thread)
    assert len(recursion) > 10_000 and outer == "main"
    assert recursion[::-1] == (["ping", "pong"] * len(recursion))[: len(recursion)]
    text = unspool("stack", core).out
    assert text.count("\n") < 20 and "these 2 frames repeat" in text
    assert (len(recursion), "main") in _numbered(text)


def test_recursion_with_no_cycle_loses_its_middle(program: Program, tmp_path: Path) -> None:
    core = faults.kernel_core(program, "wander", tmp_path / "a.core").core
    text, depth = unspool("stack", core).out, len(chain(stack(core)[0]))
    assert text.count("\n") < 1000 < depth and "frames are left out" in text
    assert (depth - 1, "main") in _numbered(text)


def test_registers_are_gdbs(program: Program, crash: Crash) -> None:
    said = faults.gdb(program.file, crash.core, commands=["info registers"])
    theirs = dict(re.findall(r"^(r\w+|eflags) +(0x\w+)", said.replace("rip", "rpc"), re.M))
    theirs["pc"] = theirs.pop("rpc")
    assert len(theirs) == 18
    assert stack(crash.core, "--registers")[0]["registers"].items() >= theirs.items()
    text = unspool("stack", crash.core, "--registers").out
    assert text.count(" rsp ") == 4 and f" rsp {int(theirs['rsp'], 16):016x}" in text


@pytest.mark.parametrize("row", ["x86_64", "thumb", "ppc32"])
def test_the_code_at_the_fault_is_objdumps(row: str, tmp_path: Path) -> None:
    program = faults.emulated(row, tmp_path)
    core = faults.qemu_core(program, "", tmp_path / "a.core").core
    arguments = core, "--sysroot", program.sysroot, "--disassemble"
    listed = output(binutil(row, "objdump"), "--disassemble=level_8", program.file)
    theirs = dict(re.findall(r"^ *([0-9a-f]+):\t[^\t]+\t(\w+)", listed, re.M))
    (thread,) = stack(*arguments)
    fault = thread["frames"][0]["module_address"][2:]
    ours = {line["module_address"][2:]: line["text"] for line in thread["code"]}
    assert len(ours) > 2 and ours.keys() <= theirs.keys()
    assert theirs[fault] in ("movl", "str", "stw")
    marked = re.findall(r"^=> +(\w+) +\w+ +(\w+)", unspool("stack", *arguments).out, re.M)
    assert [(at, name.lower()[:3]) for at, name in marked] == [(fault, theirs[fault][:3])]


def test_the_code_of_a_null_call_is_its_callers(program: Program, tmp_path: Path) -> None:
    core = faults.kernel_core(program, "null", tmp_path / "a.core").core
    assert "calls_null, at the addresses of faults" in unspool("stack", core, "--disassemble").out


def test_caller_first(crash: Crash) -> None:
    order = "--order", "caller-first"
    assert chain(stack(crash.core, *order)[0]) == ["worker", *EIGHT[::-1]]
    first = unspool("stack", crash.core, *order).out.split("\n\n")[1]
    assert _numbered(first)[-8:] == list(enumerate(EIGHT))[::-1]


def test_caller_first_in_script() -> None:
    order = "--order", "caller-first"
    usual = script(*DEMO, "--order", "callee-first")
    assert [s["frames"][::-1] for s in script(*DEMO, *order)] == [s["frames"] for s in usual]
    one, other = (
        unspool("script", *DEMO, *o).out.split("\n\n")[0].splitlines() for o in ((), order)
    )
    assert other == [one[0], *one[:0:-1]] and len(one) > 2


def test_groups_span_builds_and_tell_causes_apart(program: Program, tmp_path: Path) -> None:
    other = faults.native(tmp_path, "-O0")
    modes = ["", "threads", "", "overflow", "overflow", "abort", "other-abort"]
    cores = [
        str(faults.kernel_core((program, other)[n % 2], mode, tmp_path / f"{n}.core").core)
        for n, mode in enumerate(modes)
    ]
    groups = stack("--group", *cores)
    assert [group["sources"] for group in groups[:2]] == [cores[:3], cores[3:5]]
    assert [group["count"] for group in groups] == [3, 2, 1, 1]
    headings = re.findall(r"^\d+ x .*", unspool("stack", "--group", *cores).out, re.M)
    assert headings[0] == f"3 x SIGSEGV in {' < '.join(EIGHT[:5])} (null-pointer)"
    assert headings[1] == "2 x SIGSEGV in recursion through ping < pong (stack-overflow)"
    assert headings[2].startswith("1 x SIGABRT in also_gives_up < main")
    assert headings[3].startswith("1 x SIGABRT in gives_up < main")


def test_groups_without_the_program(tmp_path: Path) -> None:
    program = faults.native(tmp_path, "-O0")
    cores = [
        faults.kernel_core(program, mode, tmp_path / f"{n}.core").core
        for n, mode in enumerate(["abort", "abort", "other-abort"])
    ]
    moved(program.file, tmp_path / "gone")
    assert [group["count"] for group in stack("--group", *cores)] == [2, 1]


@pytest.mark.parametrize(
    "arguments",
    ["", "core --pid 1", "core --continue", "--gdb board", "core --group --registers", "--pid 0"],
)
def test_wrong_usage(arguments: str) -> None:
    assert "Error: " in unspool("stack", *arguments.split(), status=2).err
