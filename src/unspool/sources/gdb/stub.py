"""The threads and memory of the program behind a stub."""

import atexit
import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from unspool import limits
from unspool.arch import Arch, ByteOrder
from unspool.arch.signals import read_siginfo, signals_on
from unspool.binary.elf import text
from unspool.binary.image import Binary
from unspool.errors import FormatError, UnspoolError
from unspool.modules.locate import Locator
from unspool.sources.command_line import from_stack
from unspool.sources.gdb.bare_metal import add_program
from unspool.sources.gdb.connection import STOPPED, Connection
from unspool.sources.gdb.description import (
    Register,
    arch_of,
    assumed_registers,
    described_registers,
    elements,
)
from unspool.sources.gdb.detaching import detach, leave_qemu
from unspool.sources.gdb.signals import signal_name, target_number
from unspool.sources.loader import Loader, auxiliary_vector
from unspool.sources.maps import path_at
from unspool.sources.memory import paged
from unspool.sources.target import Delivery, Target, Thread
from unspool.stacks import Signal
from unspool.walk.mappings import Mapping

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT = 10.0
_ADVICE = "start `gdbserver :PORT PROGRAM` or `qemu-ARCH -g PORT PROGRAM` there"
# Going on delivers the signal that the program had stopped for, but for a debugger's or a crash.
_WITHHELD = {f"SIG{name}" for name in ("INT", "STOP", "TRAP", "ILL", "ABRT", "FPE", "BUS", "SEGV")}
_JUST_STOPPED = "SIGTRAP", "SIGSTOP"
_THREAD = re.compile(r"(?:p([0-9a-f]+)\.)?([0-9a-f]+)", re.I)
_HEX = re.compile(rb"(?:[0-9a-fA-F]{2})++")
_BLOCK = 1024  # of memory, which fits any stub's packets


class Stub(contextlib.ExitStack):
    """Leaves without a word, as a broken connection would: gdbserver then waits for the next.

    Only qemu-system is told to run on, as qemu-user does by itself. With `detaches`, any stub is.
    """

    def __init__(self, host: str, port: int, timeout: float | None, detaches: bool = False) -> None:
        super().__init__()
        self._source, self._timeout = f"{host}:{port}", timeout
        self._open = True
        self._resumed = self._has_ended = self._is_qemu = False
        self.detaches = detaches
        self._taken = 0  # gdb's number of the signal that the program was run to
        with self._reporting_errors():
            self._connection = Connection(host, port, timeout or DEFAULT_TIMEOUT)
        self.callback(self._connection.close)
        self.callback(setattr, self, "_open", False)
        if detaches:
            atexit.register(self.close)  # which the command also runs when a signal ends it
            self.callback(atexit.unregister, self.close)
            self.callback(self._detach)

    def _detach(self) -> None:
        if self._has_ended:
            return
        try:
            if self._is_qemu:
                leave_qemu(self._connection, self._taken)
                return
            lost = signal_name(detach(self._connection, self._resumed) or 0)
        except (OSError, FormatError) as error:
            cause = "no answer" if isinstance(error, TimeoutError) else str(error)
            advice = "the program may be stopped, or stop at its next signal, so connect again"
            log.warning("%s: cannot detach (%s); %s", self._source, cause, advice)
        else:
            if lost:
                message = "%s: the program runs on without its %s; send that again if it is needed"
                log.warning(message, self._source, lost)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            cause = f"no answer in {self._timeout or DEFAULT_TIMEOUT:g} seconds"
            advice = "check that no debugger is connected to it, or raise --timeout"
            raise UnspoolError(self._source, cause, advice) from error
        except (OSError, ValueError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            raise UnspoolError(self._source, cause, _ADVICE) from error

    def target(self, locator: Locator, exe: Path | None, resume: bool) -> Target:
        with self._reporting_errors():
            connection = self._connection
            self._ask_running("qSupported:multiprocess+;xmlRegisters=i386")
            self._is_qemu = self.detaches and self._answers_as_qemu()
            stop = self._stop(resume)
            ids = self._thread_ids(stop)
            self._select(*ids[0])
            registers = described_registers(lambda name: connection.transfer("features", name))
            registers = registers or assumed_registers(len(connection.ask("g")) // 2)
            if auxv := connection.transfer("auxv"):
                arch = _arch_of_process(registers, auxv)
            else:
                if not self.detaches and self._answers_as_qemu():
                    self.callback(self._let_machine_go)
                program = self._bare_program(locator, exe, registers)
                arch = program.arch
            (signal, delivery), names = self._signal(arch, stop, resume), self._thread_names()
            name = path_at(connection.transfer("exec-file", f"{ids[0][0]:x}" if ids[0][0] else ""))
            threads = [
                Thread(tid, self._registers(arch, registers, pid, tid), names.get(tid))
                for pid, tid in ids
            ]
        threads[0] = threads[0]._replace(signal=signal, delivery=delivery)
        pid = ids[0][0]
        if not auxv or (pid == 1 and (1, 1) not in ids):  # as QEMU calls any process
            pid = None
        target = Target(self._source, arch, threads, paged(self._read, size=_BLOCK), [], pid)
        if not auxv:
            add_program(target, program.elf)
            return target
        vector = auxiliary_vector(auxv, arch)
        Loader(target, vector, locator).add_files(exe, name)
        target.command = from_stack(target, vector)
        # A stub lists no mappings. Whatever else is code, such as a trampoline, must prove it.
        known = [m.end for m in target.mappings] + [
            t.registers.get(arch.abi.stack_pointer, 0) for t in threads
        ]
        top = (1 << max(known).bit_length()) - 1
        target.mappings.insert(0, Mapping(0, top, 0, "//anon"))
        return target

    def _answers_as_qemu(self) -> bool:
        return self._connection.ask("qqemu.sstepbits").startswith(b"ENABLE=")

    def _ask_running(self, request: str) -> None:
        """qemu-system stops a running machine for us, and 7.2 says so before it answers."""
        if STOPPED.match(self._connection.ask(request)):
            self._connection.reply(self._timeout or DEFAULT_TIMEOUT)

    def _let_machine_go(self) -> None:
        """Detaches from qemu-system's first process. A probe's target is left halted."""
        with contextlib.suppress(OSError, FormatError):
            self._ask_running("D;1")

    def _bare_program(
        self, locator: Locator, exe: Path | None, described: list[Register]
    ) -> Binary:
        """With no auxiliary vector, only the user can say what runs."""
        if not exe:
            cause = "it gives no auxiliary vector, so it serves a bare machine and not a process"
            raise UnspoolError(self._source, cause, "name the firmware's ELF file with --exe")
        program = locator.open(exe)
        arch = arch_of(described, program.arch.order, program.arch.word)
        if (arch.isa.registers, arch.word) != (program.arch.isa.registers, program.arch.word):
            cause = f"it has the registers of {arch.name}, and {exe} is for {program.arch.name}"
            raise UnspoolError(self._source, cause, "check --exe, and which core the stub serves")
        return program

    def _stop(self, resume: bool) -> str:
        reply = self._connection.ask("?")
        if resume and STOPPED.match(reply):
            name = signal_name(code := int(reply[1:3], 16))
            delivers = name and name not in _WITHHELD
            self._resumed = True
            self._connection.send(f"C{code:02x}" if delivers else "c")
            try:
                reply = self._connection.reply(self._timeout)
            except TimeoutError as error:
                cause = f"the program took no signal in {self._timeout:g} seconds"
                cause += "" if self.detaches else ", and runs on"
                raise UnspoolError(self._source, cause, "raise --timeout") from error
        if reply[:1] in (b"W", b"X"):
            self._has_ended = True
            advice = "it must crash or be sent a signal to have a stack" if resume else _ADVICE
            raise UnspoolError(self._source, "the program has ended", advice)
        if not STOPPED.match(reply):
            raise FormatError("it has no stopped program")
        self._taken = int(reply[1:3], 16) if resume else 0
        return text(reply)

    def _signal(
        self, arch: Arch, stop: str, resumed: bool
    ) -> tuple[Signal | None, Delivery | None]:
        signals = signals_on(arch)
        number = target_number(int(stop[1:3], 16), signals)
        if number is None or (signals.name(number) in _JUST_STOPPED and not resumed):
            return None, None
        if not (info := read_siginfo(self._connection.transfer("siginfo"), arch)):
            return Signal.of(number, among=signals), None
        return Signal.of(number, info.code, info.address, among=signals), Delivery.of(info)

    def _thread_ids(self, stop: str) -> list[tuple[int | None, int | None]]:
        """The thread that stopped comes first."""
        listed, request = dict[str, None](), "qfThreadInfo"
        while True:
            reply = text(self._connection.ask(request))
            more = dict.fromkeys(reply[1:].split(","))
            if not reply.startswith("m") or more.keys() <= listed.keys():
                break
            listed |= more
            limits.THREADS.check(len(listed))
            request = "qsThreadInfo"
        stopped = re.findall(r"thread:([^;]+)", stop)
        return list(dict.fromkeys(map(_parsed, [*stopped, *listed]))) or [(None, None)]

    def _thread_names(self) -> dict[int | None, str]:
        return {
            _parsed(thread["id"])[1]: thread["name"]
            for tag, thread in elements(self._connection.transfer("threads"))
            if tag == "thread" and thread.keys() >= {"id", "name"}
        }

    def _select(self, pid: int | None, tid: int | None) -> bool:
        """False if the stub refuses, and so goes on speaking of the thread before."""
        if tid is None:
            return True
        reply = self._connection.ask(f"Hg{tid:x}" if pid is None else f"Hgp{pid:x}.{tid:x}")
        return not reply.startswith(b"E")

    def _registers(
        self, arch: Arch, described: list[Register], pid: int | None, tid: int | None
    ) -> dict[str, int]:
        """A `g` packet may end before any register, and has "x" for one that is unavailable."""
        if not self._select(pid, tid):
            return {}
        packet, values = self._connection.ask("g"), {}
        wanted = {slot: r for r in described if (slot := arch.slot_named(r.name)) is not None}
        for slot, (_, number, offset, size) in wanted.items():
            digits = packet[2 * offset : 2 * (offset + size)]
            data = _decoded(digits or self._connection.ask(f"p{number:x}"))
            if len(data) == size > 0:
                value = int.from_bytes(data, arch.order)
                values[arch.isa.registers[slot]] = value & arch.address_mask
        return values

    def _read(self, address: int, size: int) -> bytes:
        """A stub with small packets gives a part of what was asked for."""
        data = b""
        with self._reporting_errors():
            while self._open and len(data) < size:
                request = f"m{address + len(data):x},{size - len(data):x}"
                if not (more := _decoded(self._connection.ask(request))):
                    break
                data += more
        return data[:size]


def _arch_of_process(registers: list[Register], auxv: bytes) -> Arch:
    """The tags in an auxiliary vector are small, which shows its byte order and its word."""
    order: ByteOrder = "little" if auxv[0] else "big"
    tags = (int.from_bytes(auxv[at : at + 8], order) for at in range(0, len(auxv), 16))
    return arch_of(registers, order, 4 if any(tag >> 32 for tag in tags) else 8)


def _decoded(digits: bytes) -> bytes:
    """Empty for an error, which is never an even number of hex digits."""
    return bytes.fromhex(digits.decode()) if _HEX.fullmatch(digits) else b""


def _parsed(thread: str) -> tuple[int | None, int | None]:
    if not (match := _THREAD.fullmatch(thread)):
        raise FormatError("it names a thread in a way that unspool does not know")
    return int(match[1], 16) if match[1] else None, int(match[2], 16)
