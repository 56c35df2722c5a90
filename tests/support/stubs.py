"""gdb stubs, real and made up, each on a loopback port of its own."""

import contextlib
import re
import resource
import selectors
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from .faults import qemu_command, running, until
from .programs import Program
from .tools import require

HOST = "127.0.0.1"
_PACKET = re.compile(rb"\$([^#]*)#..", re.S)


def _no_core() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@contextlib.contextmanager
def serving(talk: Callable[[socket.socket], object]) -> Iterator[int]:
    """Gives a port, and has `talk` deal with one connection to it."""

    def serve() -> None:
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            talk(client)

    with socket.create_server((HOST, 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join(10)


def packet(body: bytes) -> bytes:
    return b"+$%s#%02x" % (body, sum(body) & 0xFF)


def answering(answer: Callable[[bytes], bytes]) -> Callable[[socket.socket], None]:
    """A stub that sends `answer(request)` as it is."""

    def talk(client: socket.socket) -> None:
        while data := client.recv(1 << 16):
            for request in _PACKET.findall(data):
                client.sendall(answer(request))

    return talk


@contextlib.contextmanager
def qemu_stub(
    program: Program,
    mode: str = "",
    dialogue: dict[bytes, bytes] | None = None,
    started: list[subprocess.Popen[bytes]] | None = None,
) -> Iterator[int]:
    """qemu would listen on every interface, so its socket is a file's, and we relay to that.

    Each request and its reply go into `dialogue`, and qemu's process into `started`.
    """

    def relay(client: socket.socket) -> None:
        with socket.socket(socket.AF_UNIX) as stub:
            until(lambda: stub.connect_ex(str(path)) == 0)
            heard = {client: b"", stub: b""}
            ready = selectors.PollSelector()
            for end in heard:
                ready.register(end, selectors.EVENT_READ)
            while data := (source := ready.select()[0][0].fileobj).recv(1 << 16):
                heard[source] += data
                (stub if source is client else client).sendall(data)
            if started is not None:  # as over TCP, qemu can still write, and so gets no SIGPIPE
                stub.shutdown(socket.SHUT_WR)
                while stub.recv(1 << 16):
                    pass
            if dialogue is not None:
                dialogue.update(zip(*map(_PACKET.findall, heard.values()), strict=True))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stub")
        command = qemu_command(program, mode, "-g", path)
        qemu = running(*command, cwd=program.sysroot, preexec_fn=_no_core)
        with qemu as process, serving(relay) as port:
            if started is not None:
                started.append(process)
            yield port


@contextlib.contextmanager
def gdbserver(*arguments: object, attach: bool = False) -> Iterator[tuple[int, int]]:
    """Gives its port and the program's pid."""
    require("gdbserver")
    command = ["gdbserver", "--no-disable-randomization", *["--attach"] * attach, f"{HOST}:0"]
    with running(*command, *arguments, stderr=subprocess.PIPE, preexec_fn=_no_core) as server:
        said = b""
        while not (port := re.search(rb"Listening on port (\d+)\n", said)):
            said += (line := server.stderr.readline())
            assert line, said
        yield int(port[1]), int(re.search(rb"pid = (\d+)", said)[1])
