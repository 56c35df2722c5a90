"""`stack --gdb` on a stub with no process. qemu-user's plays one, behind a relay."""

import contextlib

import pytest

from tests.support import ROWS, build, refusal, unspool
from tests.support.faults import stack
from tests.support.stubs import HOST, answering, packet, qemu_stub, serving
from unspool.sources.gdb.connection import Connection

FIRMWARE = """
    #define APART __attribute__((noipa))
    volatile int sink;
    APART void leaf(int n) { *(volatile int *)16 = n + STEP; }
    APART void middle(int n) { volatile int room[40]; room[n] = 1; leaf(n); sink++; }
    #ifdef __mips16
    __attribute__((nomips16)) /* as a processor starts */
    #endif
    APART void _start(void) { middle(3); for (;;) sink++; }
"""


def firmware(row, folder, step=1):
    folder.mkdir(exist_ok=True)
    flags = f"-O2 -DSTEP={step} -static -nostdlib -fno-pie -no-pie -Wl,--build-id=none"
    flags += " -mno-abicalls -G0 -Wl,-e,_start" * row.startswith("mips")
    return build(row, folder, FIRMWARE, f"{flags} -fno-unwind-tables")


@contextlib.contextmanager
def bare_stub(program, heard=None, cortex_m=False):
    """As qemu-system's with a running machine: it stops that, and says so unasked."""

    def answer(request):
        if heard is not None:
            heard.append(request)
        if request.startswith(b"D"):
            return packet(b"OK")
        hidden = any(word in request for word in (b"auxv", b"exec-file", b"siginfo"))
        reply = b"" if hidden else behind.ask(request.decode())
        if cortex_m:
            reply = reply.replace(b'"cpsr"', b'"xpsr"')
        return packet(b"T02thread:01;") * request.startswith(b"qSupported") + packet(reply)

    with qemu_stub(program) as inner, contextlib.closing(Connection(HOST, inner, 30)) as behind:
        assert behind.ask("c").startswith((b"S0b", b"T0b"))
        with serving(answering(answer)) as port:
            yield "--gdb", f"{HOST}:{port}"


@pytest.mark.rows_take_turns(4)
@pytest.mark.parametrize("row", ROWS)
def test_the_program_is_taken_to_lie_where_it_was_linked(row, tmp_path):
    program, heard = firmware(row, tmp_path), []
    with bare_stub(program, heard) as stub:
        (thread,) = stack(*stub, "--exe", program.file)
    assert (thread.functions, thread["end"]) == (["leaf", "middle", "_start"], "outermost")
    assert thread["pid"] is None and heard[-1].startswith(b"D")


def test_a_cortex_m_runs_thumb_though_it_has_no_cpsr(tmp_path):
    program = firmware("thumb", tmp_path)
    with bare_stub(program, cortex_m=True) as stub:
        (thread,) = stack(*stub, "--exe", program.file)
    assert thread.functions == ["leaf", "middle", "_start"]
    assert [frame["method"] for frame in thread["frames"][1:]] == ["code", "code"]


def test_no_program_or_the_wrong_one(tmp_path):
    program = firmware("aarch64", tmp_path)
    with bare_stub(program) as stub:
        assert "name the firmware's ELF file with --exe" in refusal("stack", *stub)
    with bare_stub(program) as stub:
        error = refusal("stack", *stub, "--exe", firmware("arm", tmp_path / "arm").file)
    assert "registers of aarch64" in error and "is for arm" in error
    with bare_stub(program) as stub:
        out, err = unspool("stack", *stub, "--exe", firmware("aarch64", tmp_path / "new", 2).file)
    assert "the target has other code at" in err and "leaf" not in out
