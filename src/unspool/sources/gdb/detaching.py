"""Letting the program behind a stub run on, with the signal that it had stopped for."""

import re

from unspool.errors import FormatError
from unspool.sources.gdb.connection import STOPPED, Connection

_INT, _TRAP = 2, 5  # gdb's numbers for the signals that debuggers cause
_HARMLESS = 0, _TRAP, 17  # no signal, and the TRAP or STOP by which a stub takes hold
_ALL_SIGNALS = range(1, 0x97)
_MOST_SIGNALS = 100  # that may come before an interruption does


def detach(connection: Connection, resumed: bool) -> int | None:
    """From any point of a dialogue. Returns gdb's number of a signal that may have been lost.

    `resumed` says that the program was set running, so that no debugger caused its last stop.
    """
    interrupted = connection.is_running
    if interrupted:
        _interrupt(connection)
    else:
        connection.settle()
    if not STOPPED.match(stop := connection.ask("?")):
        return None  # it has ended
    code = int(stop[1:3], 16)
    is_its_own = resumed and not interrupted
    delivered = {*_ALL_SIGNALS} - {_INT, _TRAP} | ({code} if is_its_own else set())
    listed = ";".join(f"{number:x}" for number in sorted(delivered))
    delivers = connection.ask(f"QProgramSignals:{listed}") == b"OK" and code in delivered
    process = re.search(rb"thread:p([0-9a-fA-F]+)\.", stop)
    if connection.ask(f"D;{process[1].decode()}" if process else "D") != b"OK":
        raise FormatError("it refused")
    return None if delivers or interrupted or (code in _HARMLESS and not resumed) else code


def leave_qemu(connection: Connection, signal: int) -> None:
    """qemu-user drops its signal on a detach or a hang-up, so it is told to go on with it.

    Once it finds the connection closed, it stops for no other.
    """
    if not connection.is_running:
        connection.settle()
        connection.send_last(f"C{signal:02x}" if signal else "c")


def _interrupt(connection: Connection) -> None:
    """A stub takes no request while the program runs, and stops it by sending it a SIGINT.

    That one must be seen to arrive, or it would end the program afterwards.
    """
    connection.interrupt()
    for _ in range(_MOST_SIGNALS):
        stop = connection.reply(connection.timeout)
        if not STOPPED.match(stop) or int(stop[1:3], 16) == _INT:
            return
        connection.send(f"C{stop[1:3].decode()}")
    raise FormatError("the program takes one signal after another")
