"""One recording on a board: what the agent is asked for, and the signals that end it."""

import io
import os
import signal
import struct
import sys
import time
from collections.abc import Callable, Sequence
from typing import BinaryIO, cast

from unspool import limits
from unspool.agent.protocol import LARGEST_REQUEST, Request
from unspool.board.connection import Lost
from unspool.board.link import Link, Refused
from unspool.errors import FormatError, UnspoolError
from unspool.sources.live.plan import Sampled, Sampling, name_of, pids_of
from unspool.sources.perf.header import PIPE_HEADER_SIZE, Header
from unspool.sources.perf.stream import RecordStream

_SAME_SIGNAL_SECONDS = 1  # one that is sent to us and to our group comes twice
_MOST_CPUS = 4096


def _arguments(target: Sampled, sampling: Sampling) -> list[str]:
    """Of `unspool-agent record`."""
    words = [f"--event={counter.name}" for counter in sampling.counters]
    words += [f"--frequency={sampling.frequency}", f"--stack-size={sampling.stack_size}"]
    words += [f"--duration={max(sampling.seconds, 1e-9):.9f}"] if sampling.seconds else []
    words += ["--off-cpu"] * sampling.off_cpu + ["--for-perf"] * sampling.raw
    if pids := pids_of(target):
        return [*words, f"--pid={','.join(map(str, pids))}"]
    return [*words, "--", *target] if target and isinstance(target, Sequence) else [*words, "--all"]


class _Records(io.RawIOBase):
    def __init__(self, link: Link, name: str) -> None:
        self._link, self._name, self._has_begun = link, name, False
        self.on_arrival: Callable[[bytes], None] = lambda records: None  # empty at the end

    def read(self, size: int = -1) -> bytes:
        """A message at a time, which is less than its reader ever asks for."""
        try:
            records, self._has_begun = self._link.records(), True
        except Lost as lost:
            if isinstance(lost, Refused) and not self._has_begun:  # as to run the command
                raise lost.error(self._name) from None
            records = b""
        self.on_arrival(records)
        return records


class BoardSession:
    """Nothing runs before `start`. Raises UnspoolError if the board's kernel refuses."""

    def __init__(self, link: Link, target: Sampled, sampling: Sampling) -> None:
        self.link, self.sampling = link, sampling
        self.name = f"{name_of(target)} on {link.name}"
        self.feed = _Records(link, self.name)
        self.records = cast(BinaryIO, self.feed)
        self._first_signal_time: float | None = None
        words = b"".join(os.fsencode(word) + b"\0" for word in _arguments(target, sampling))
        if len(words) > LARGEST_REQUEST:
            raise UnspoolError(self.name, "the command is too long", "put it in a script there")
        try:
            cpus, kernel = link.unpack("II", link.ask(Request.RECORD, words))
            self.header = self._read_header()
        except Refused as refusal:
            raise refusal.error(self.name) from None
        except (Lost, FormatError, struct.error) as error:
            cause = f"the recording did not begin ({error})"
            raise UnspoolError(self.name, cause, "check the connection, and try again") from None
        self.cpus, self.has_kernel_frames = min(cpus, _MOST_CPUS), bool(kernel)

    def _read_header(self) -> Header:
        data = bytearray()
        while self.link.has_records() and (records := self.link.records()):
            data += records
            limits.HEADER_PART.check(len(data))
        header = Header(bytes(data[:PIPE_HEADER_SIZE]))
        if header.piped:
            for _ in RecordStream(header, io.BytesIO(data[PIPE_HEADER_SIZE:]), []).releases():
                pass
        if not header.events:
            raise FormatError("it has no events")
        header.command_line = ["unspool", *sys.argv[1:]]
        return header

    def start(self) -> None:
        """From here on, a signal that would end us ends the recording."""
        self.link.send(Request.START)
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
            is_spared = number in (signal.SIGHUP, signal.SIGQUIT)  # as by nohup
            if not is_spared or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._take_signal)
        self.link.tell(f"recording {self.name}; Ctrl-C ends it")

    def _take_signal(self, number: int, frame: object) -> None:
        """A second one gives up on what a slow link has yet to bring."""
        if self._first_signal_time is None:
            self._first_signal_time = time.monotonic()
            self.link.send(Request.STOP, struct.pack(self.link.arch.prefix + "I", number))
        elif time.monotonic() > self._first_signal_time + _SAME_SIGNAL_SECONDS:
            self.link.interrupt()

    def ended_well(self) -> bool:
        """Once the records have ended."""
        return self.link.status is not None

    @property
    def status(self) -> int:
        return 1 if self.link.status is None else self.link.status
