"""`unspool symbolize`, on what real programs print."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import UNSPOOL, binutil, output, refusal, unspool
from tests.support.command import completed
from tests.support.running import SOURCES, functions, line_of, link, run

GLIBC = SOURCES / "glibc_backtrace.c"
GLIBC_CHAIN = ["report", "inlined", "foo", "bar", "main"]
CHAIN = ["foo", "bar", "main"]


def printed(row: str, program: Path, flags: str = "-O2 -DNOINLINE -static") -> bytes:
    link(row, program, flags, SOURCES / "asks.c")
    return run(row, program).stdout.partition(b"\x7fELF")[0]


@pytest.fixture(scope="module")
def logs(tmp_path_factory: pytest.TempPathFactory) -> dict[str, bytes]:
    """PowerPC's has addresses only, and RISC-V's registers and a stack."""
    folder = tmp_path_factory.mktemp("a folder, 100% café")
    return {row: printed(row, folder / row) for row in ("ppc32", "riscv64")}


def symbolize(log: bytes, *options: object) -> bytes:
    done = completed(["symbolize", *options], log)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_lines_are_ascii_with_the_build_id(logs: dict[str, bytes]) -> None:
    assert all(re.fullmatch(rb"(@unspool [ -~]+ \*[0-9a-f]{4}\n)+", log) for log in logs.values())
    assert re.search(rb"#0 ra 0x\w+ 0x\w+ [0-9a-f]{40} /\S+%20folder", logs["ppc32"])
    assert b" mem " in logs["riscv64"] and b" mem " not in logs["ppc32"]
    assert b"PATH=".hex().encode() not in re.sub(rb" \*.*\n.* mem \w+ ", b"", logs["riscv64"])


@pytest.mark.parametrize("ending", [b"\r\n", b"\r\r\n", b"\r"])
def test_a_serial_console(logs: dict[str, bytes], ending: bytes) -> None:
    """Two processes print at once, with a prefix, among other lines."""
    noise = b"\xff\x00 \x1b[1mboot 0x10000400 [0x10] @unspool is" + ending
    first, second = (log.splitlines() for log in logs.values())
    lines = [first[0], *second[:5], *first[1:], *second[5:]]
    out = symbolize(b"".join(b"[ 1.5] app: " + line + ending + noise for line in lines) + b"$ ")
    assert out.count(noise) == len(lines) and out.endswith(noise + b"$ ")
    ours = out.replace(noise, b"").split(ending)[:-1]
    assert all(line.startswith(b"[ 1.5] app: ") for line in ours)
    assert " ".join(functions(b"\n".join(ours).decode())).count("foo bar main") == 2


def test_each_address_line_stands_alone(logs: dict[str, bytes]) -> None:
    line = logs["ppc32"].splitlines()[2]
    assert functions(unspool("symbolize", stdin=line).out) == ["main"]


def test_a_damaged_line_is_left_as_it_is(logs: dict[str, bytes]) -> None:
    lines = logs["ppc32"].splitlines(keepends=True)
    lines[1], lines[3] = lines[1].replace(b"0x1", b"0x2"), lines[3][:30] + b"\n"
    out, err = unspool("symbolize", stdin=b"".join(lines))
    assert lines[1].decode() in out and lines[3].decode() in out and functions(out)[0] == "main"
    assert err.count("\n") == 1 and "line 2: its checksum is wrong" in err


def test_a_log_that_is_cut_off_gives_what_it_holds(logs: dict[str, bytes]) -> None:
    lines = logs["riscv64"].splitlines(keepends=True)
    first_of_stack = next(n for n, line in enumerate(lines) if b" mem " in line)
    out = unspool("symbolize", stdin=b"".join(lines[: first_of_stack + 1])).out
    assert functions(out) == ["foo"] and "[end: stack-truncated]" in out


def test_it_answers_before_the_log_ends(logs: dict[str, bytes]) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["timeout", "60", *UNSPOOL, "symbolize"], **pipes) as process:
        for line, answer in zip(logs["ppc32"].splitlines(), (b"Thread", b" foo+"), strict=False):
            process.stdin.write(line + b"\n")
            process.stdin.flush()
            assert answer in process.stdout.readline()


@pytest.mark.parametrize("row", ["ppc32", "thumb"])
def test_finding_the_program(row: str, tmp_path: Path) -> None:
    program, kept = tmp_path / "program", tmp_path / "build/unstripped"
    log = printed(row, program) * 2
    kept.parent.mkdir()
    shutil.move(program, kept)
    out, err = unspool("symbolize", stdin=log)
    assert err.count("\n") == 1 and "was not found" in err and "foo" not in out
    assert re.search(r"build-id (\w+)", err)[1].encode() in log

    printed(row, program, "-O1 -static")
    out, err = unspool("symbolize", stdin=log)
    assert err.count("\n") == 1 and "does not match" in err and "foo" not in out
    for option in (("--exe", kept), ("--debug-dir", kept.parent)):
        out, err = unspool("symbolize", *option, stdin=log)
        assert (functions(out)[:3], err) == (CHAIN, "")


def glibc(row: str, folder: Path, flags: str, *arguments: str) -> tuple[Path, list[str]]:
    program = link(row, folder / "app", f"-O2 -g -funwind-tables {flags}", GLIBC)
    done = run(row, program, *arguments, native=row == "x86_64")
    return program, done.stdout.decode().split("==\n")


@pytest.mark.parametrize("flags", ["-pie", "-rdynamic", "-no-pie", "-static"])
@pytest.mark.parametrize("row", ["x86_64", "thumb", "ppc64"])
def test_glibcs_forms_and_bare_addresses(row: str, flags: str, tmp_path: Path) -> None:
    program, (to_fd, strings, bare, maps) = glibc(row, tmp_path, flags)
    (tmp_path / "maps").write_text(maps.replace("\n", "  \r\n"))
    log = "==\n".join((to_fd, strings, bare))
    fixed = flags in ("-no-pie", "-static")
    out, err = unspool("symbolize", *(["--exe", program] * fixed), stdin=log.encode())
    assert re.sub(r"(?m)^    .*\n", "", out) == log
    wanted = [GLIBC_CHAIN, GLIBC_CHAIN, GLIBC_CHAIN if fixed else []]
    assert [functions(part)[:5] for part in out.split("==\n")] == wanted, err
    if flags == "-pie":
        out = unspool("symbolize", "--maps", tmp_path / "maps", stdin=bare.encode()).out
        assert functions(out)[:5] == GLIBC_CHAIN and "__libc_start_main" in functions(out)
        assert "need --maps" in unspool("symbolize", "--exe", program, stdin=bare.encode()).err


def test_the_address_after_a_signal_is_no_return_address(tmp_path: Path) -> None:
    _, (log, *_) = glibc("x86_64", tmp_path, "", "crash")
    out, err = unspool("symbolize", stdin=log.encode())
    assert functions(out)[2:6] == GLIBC_CHAIN[1:] and err == ""
    assert "[signal]" in out and f"backtrace.c:{line_of(GLIBC, 'fault')} [inline]" in out


def test_glibcs_lines_with_a_relative_path_or_another_build(tmp_path: Path) -> None:
    program, (log, *_) = glibc("x86_64", tmp_path, "")
    log = log.replace(str(program), "./renamed").encode()
    assert "renamed was not found" in unspool("symbolize", stdin=log).err
    assert functions(unspool("symbolize", "--exe", program, stdin=log).out)[:5] == GLIBC_CHAIN
    glibc("x86_64", tmp_path, "-O0")
    out, err = unspool("symbolize", "--exe", program, stdin=log)
    assert err.count("\n") == 1 and "does not match" in err and "report" not in out


def test_addresses_of_the_file_itself(tmp_path: Path) -> None:
    program = link("aarch64", tmp_path / "asks", "-O2 -DNOINLINE", SOURCES / "asks.c")
    table = output(binutil("aarch64", "nm"), program)
    foo, bar = (int(re.search(rf"(\w+) T {name}\n", table)[1], 16) for name in ("foo", "bar"))
    log = f"{foo:x}\npc={bar:#X}, flags=0x10".encode()
    out = unspool("symbolize", "--exe", program, stdin=log).out
    assert re.findall(r"(\w+)\+0x0 ", out) == functions(out) == ["foo", "bar"]


def test_bad_input(tmp_path: Path) -> None:
    text = tmp_path / "text"
    text.write_text("0x1234\n")
    assert "No such file" in refusal("symbolize", tmp_path / "none")
    assert "Is a directory" in refusal("symbolize", tmp_path)
    assert "not an ELF file" in refusal("symbolize", text, "--exe", text)
    assert "no executable mapping" in refusal("symbolize", text, "--maps", text)
    out, err = unspool("symbolize", text)
    assert out == "0x1234\n" and "bare ones need --exe" in err
    text.write_text("0x1234\n", "utf-16")
    assert "UTF-16" in refusal("symbolize", text)
