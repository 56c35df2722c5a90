"""From the user's command to a running agent, over one connection."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence

from unspool import limits
from unspool.agent.build import agent_for
from unspool.agent.protocol import GREETING, SILENCE_SECONDS
from unspool.arch import Arch
from unspool.board import script
from unspool.board.connection import Connection, Lost
from unspool.board.link import Link
from unspool.errors import UnspoolError

_LOGIN_SECONDS = 120  # someone may be typing a password
_LONGEST_LINE = 1 << 16


def _line_with(connection: Connection, seconds: float, *starts: bytes) -> bytes:
    """Passes over a banner, and whatever else a login prints."""
    passed = 0
    while not (line := connection.read_line(_LONGEST_LINE, seconds)).startswith(starts):
        if (passed := passed + len(line)) > limits.BANNER.most:
            raise Lost(f"it is past the limit of {limits.BANNER.most:,} {limits.BANNER.what}")
    return line


def _find_arch(name: str, connection: Connection, mark: str) -> Arch:
    def answer() -> bytes:
        return _line_with(connection, _LOGIN_SECONDS, mark.encode()).removeprefix(mark.encode())

    try:
        connection.write(script.asking_for_machine(mark), _LOGIN_SECONDS)
        uname, shell_start = answer(), answer().removeprefix(b" ")
    except Lost as lost:
        advice = "check that the command can run `sh` there"
        raise UnspoolError(name, f"no shell answers ({lost})", advice) from None
    if uname.endswith(b"\r\n"):
        advice = "connect without one, as with `ssh -T` or `docker exec -i`"
        raise UnspoolError(name, "its shell has a terminal, which garbles data", advice)
    if not shell_start.strip():
        raise UnspoolError(name, "it has no /proc", "mount that: `mount -t proc proc /proc`")
    machine = uname.decode(errors="replace").strip()[:40]
    if not (arch := script.arch_of(machine, shell_start)):
        cause = f"its architecture is {machine or 'not known'}, which unspool does not support"
        raise UnspoolError(name, cause, "name a board of one that `unspool agent --help` lists")
    return arch


def _start_agent(name: str, connection: Connection, arch: Arch, mark: str) -> None:
    program = agent_for(arch)
    connection.forget_complaints()
    try:
        connection.write(script.starting(program, mark), SILENCE_SECONDS)
        line = _line_with(connection, SILENCE_SECONDS, GREETING, mark.encode())
    except Lost as lost:
        advice = f"check that its kernel runs programs for {arch.name}"
        raise UnspoolError(name, f"the agent did not start ({lost})", advice) from None
    if line != GREETING:
        cause = "the agent cannot be put anywhere, as each folder is read-only, full or noexec"
        advice = "set TMPDIR there to one that is not, or `mount -t tmpfs tmpfs /tmp`"
        raise UnspoolError(name, cause, advice)


@contextlib.contextmanager
def logged_in(name: str, words: Sequence[str]) -> Iterator[Link]:
    """`words` and a command line for the board's shell make a command. `name` is for messages."""
    connection, mark = Connection(name, words), f"unspool-{secrets.token_hex(8)}"
    try:
        arch = _find_arch(name, connection, mark)
        _start_agent(name, connection, arch, mark)
    except BaseException:
        connection.close(patiently=False)
        raise
    with contextlib.closing(Link(name, arch, connection)) as link:
        try:
            yield link
        except KeyboardInterrupt:
            link.interrupt()
            raise
