"""The slow feed: QEMU's execution log, for one that loads no plugin."""

import fcntl
import os
import re
import select
import subprocess
from collections.abc import Iterator
from pathlib import Path

from unspool.arch.tracing import BareListing, tracing_on
from unspool.memo import Memo
from unspool.sources.live.command import Command
from unspool.sources.maps import parse_maps
from unspool.trace.endings import Endings
from unspool.trace.feed import Feed
from unspool.trace.fetching import Copy, Listed, fetched, listed
from unspool.trace.lanes import Lanes
from unspool.trace.qemu import Qemu
from unspool.trace.tracker import Thread, Tracker
from unspool.trace.translation import Ending, Translation
from unspool.walk.mappings import Mapping

# QEMU can get no further ahead than this, so the files that it has just run are still mapped.
_PIPE_SIZE = 4096
_NAP = 0.02  # seconds
_ENTRY = re.compile(
    rb"Trace (?P<cpu>\d+): (?P<key>\w+ \[\w+/(?P<pc>\w+))/(?P<state>\w+)"
    rb"|IN: .*\n(?P<listing>(?:.+\n)*)"
    rb"|Stopped execution of TB chain before (?P<stopped>\w+) "
    rb"|(?<!\w)(?P<pid>\d+) (?P<call>\w+)\((?P<flags>[A-Z_|]*)"
    rb"|(?P<fact>guest_base|start_code) +(?P<value>0x\w+)"
)
# A long x86 instruction goes on in a line that has no text.
_INSTRUCTION = re.compile(rb"^0x([0-9a-f]+):  ((?:[0-9a-f]{2,8} )*[0-9a-f]{2,8})( +\S)?", re.M)
_REMAPS = (b"mmap", b"mmap2", b"munmap", b"mremap")


class Log(Feed):
    def __init__(self, qemu: Qemu) -> None:
        super().__init__()
        self._qemu = qemu
        self._reading, writing = os.pipe()
        self._writing = self.enter_context(os.fdopen(writing, "wb"))
        self.callback(os.close, self._reading)
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        items = "exec,nochain,in_asm,page,strace"
        self.options = ["-d", items, "-D", f"/proc/{os.getpid()}/fd/{writing}"]
        self._translations = [Translation(0, b"", b"", None, 0)]
        self._numbers = Memo(self._new_number)
        self._modes: dict[int, int] = {}  # by number
        self._endings, self._ending_of = Endings(qemu.arch), Memo(self._ending)
        self._bare = tracing_on(qemu.arch).listing
        self._unfetched: dict[int, Listed] = {}  # by address, until a run tells their mode
        self._unknown_blocks = 0  # whose code had gone by then
        self._latest: dict[int, int] = {}  # the block last translated at an address
        self._fresh: set[int] = set()  # addresses whose latest block has not run yet
        self._by_key: dict[bytes, int] = {}  # by its address in QEMU's buffer, and in the program
        self._facts = {b"guest_base": 0, b"start_code": 0}
        self._pid = self._first_pid = 0  # of the latest system call; of the program
        self._mappings: list[Mapping] = []
        self._may_differ, self._is_cut = True, False

    def translation(self, number: int) -> Translation:
        return self._translations[number]

    def _new_number(self, translation: Translation) -> int:
        self._translations.append(translation)
        return len(self._translations) - 1

    def _ending(self, number: int) -> Ending:
        return self._endings.of(self._translations[number], self._modes[number])

    def run(self, command: Command, tracker: Tracker, first: Thread) -> dict[int, Thread]:
        endings = self._ending_of.__getitem__
        self._lanes = Lanes(self._qemu.arch, tracker, first, self._translations, endings)
        self._pid = self._first_pid = command.pid
        text = b""
        for data in self._chunks(command):
            text += data
            whole = text.rfind(b"\n") + 1
            if (listing := text.rfind(b"IN: ", 0, whole)) >= 0 and b"\n\n" not in text[listing:]:
                whole = listing
            self._take(text[:whole])
            text = text[whole:]
        return self._lanes.finish()

    def _chunks(self, command: Command) -> Iterator[bytes]:
        spare = 4  # reads after the program's end, as its children may write for ever
        while spare:
            spare -= (has_ended := command.ends_within(0))
            if not select.select([self._reading], [], [], 0 if has_ended else _NAP)[0]:
                continue
            if not (data := os.read(self._reading, _PIPE_SIZE)):
                self._is_cut = not command.ends_within(1)
                command.ends_within(None)
                return
            self._writing.close()  # QEMU has opened its own
            yield data
        if self._writing.closed:  # a full or broken pipe would stop those that outlive it
            quiet = subprocess.DEVNULL
            subprocess.Popen(["cat"], stdin=self._reading, stdout=quiet, stderr=quiet)

    def _take(self, text: bytes) -> None:
        lanes, by_key, fresh = self._lanes, self._by_key, self._fresh
        for entry in _ENTRY.finditer(text):
            cpu, key = entry.group("cpu", "key")
            if cpu:
                if fresh or key not in by_key:
                    pc = int(entry["pc"], 16)
                    if self._bare and pc in self._unfetched:
                        self._fetch(self._bare, self._unfetched.pop(pc), int(entry["state"], 16))
                    if pc not in self._latest:
                        raise self._qemu.unreadable_log()
                    if pc in fresh or key not in by_key:
                        by_key[key] = self._latest[pc]
                        fresh.discard(pc)
                lanes.add(cpu, by_key[key], key)
            elif entry["listing"] and self._bare:
                if block := listed(entry["listing"], self._bare.unit):
                    self._unfetched[block.address] = block
                    fresh.add(block.address)
            elif entry["listing"]:
                self._list(entry["listing"])
            elif entry["stopped"]:
                lanes.take_back(entry["stopped"])
            elif entry["call"]:
                self._system_call(int(entry["pid"]), entry["call"], entry["flags"])
            elif entry["fact"]:
                self._facts[entry["fact"]] = int(entry["value"], 16)
        lanes.flush()

    def _system_call(self, pid: int, name: bytes, flags: bytes) -> None:
        self._pid = pid
        self._may_differ |= name in _REMAPS
        forks = name in (b"fork", b"vfork") or (name == b"clone" and b"CLONE_THREAD" not in flags)
        ends = name == b"exit" or (name == b"exit_group" and pid != self._first_pid)
        self._lanes.system_call(forks, ends)

    def _list(self, listing: bytes) -> None:
        if not (lines := _INSTRUCTION.findall(listing)):
            raise self._qemu.unreadable_log()
        instructions: list[bytes] = []
        for _, digits, has_text in lines:
            units = (bytes.fromhex(unit.decode()) for unit in digits.split())
            code = b"".join(
                u[::-1] if self._qemu.arch.isa.code_order == "little" else u for u in units
            )
            instructions.append(code if has_text or not instructions else instructions.pop() + code)
        first_address, first_digits, _ = lines[0]
        address, sizes = int(first_address, 16), bytes(map(len, instructions))
        block = Translation(address, sizes, b"".join(instructions), *self._origin(address))
        self._latest[address] = self._numbers[block]
        self._fresh.add(address)
        by_halfwords = len(first_digits.split()[0]) == 4  # as QEMU lists Thumb code
        self._modes[self._latest[address]] = bool(self._qemu.arch.isa.thumb_flag and by_halfwords)

    def _fetch(self, bare: BareListing, block: Listed, state: int) -> None:
        arch, mode, address = self._qemu.arch, bare.mode(state), block.address
        path, offset = self._origin(address)
        host = address + self._facts[b"guest_base"]
        copies = [Copy(path, offset)] if path else []
        copies += [Copy(f"/proc/{pid}/mem", host) for pid in (self._pid, self._first_pid)]
        code = fetched(arch, block, copies)
        self._unknown_blocks += code is None
        sizes = bare.sizes(arch, code or bytes(block.size), mode)
        number = self._numbers[Translation(address, sizes, code or b"", path, offset)]
        self._latest[address], self._modes[number] = number, mode
        self._ending_of[number]  # in their order, as one may end with the branch of the one before

    def _origin(self, address: int) -> tuple[str | None, int]:
        """The file and offset that an address is mapped from."""
        host = address + self._facts[b"guest_base"]
        if self._may_differ or not any(m.start <= host < m.end for m in self._mappings):
            self._may_differ, self._mappings = False, self._read_mappings() or self._mappings
        for mapping in self._mappings:
            if mapping.start <= host < mapping.end:
                is_file = mapping.path[:2] != "//" and mapping.path.startswith("/")
                return (
                    (mapping.path, mapping.offset + host - mapping.start) if is_file else (None, 0)
                )
        if not self._mappings:  # so short a program has ended already
            for segment in self._qemu.binary.code_segments[:1]:
                if 0 <= (into := address - self._facts[b"start_code"]) < segment.file_size:
                    return str(self._qemu.program.resolve()), segment.offset + into
        return None, 0

    def _read_mappings(self) -> list[Mapping]:
        for pid in (self._pid, self._first_pid):
            try:
                if text := os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()):
                    return [mapping for mapping, _ in parse_maps(text)]
            except OSError:
                continue
        return []

    def remarks(self) -> Iterator[str]:
        if self._lanes.has_forked:
            yield "QEMU's log mixes processes up, so calls that two made at one time may be off"
        if count := self._unknown_blocks:
            yield f"{count:,} blocks in QEMU's log had gone before they were read; calls may be off"
        if self._is_cut:
            yield "the program closed QEMU's log, and was not traced from there on"
