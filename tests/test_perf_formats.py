"""The forms in which perf writes the same samples."""

import os
import threading
from pathlib import Path

import pytest

from tests.support import DEMO, PID, ROWS, Event, PerfData, Stack, demo_program, script, unspool
from tests.support import perfdata as perf
from tests.support.chain import chain, frames

PCS = [0x1000 + 4 * n for n in range(40)]


def _recording(row: str = "x86_64", *events: Event) -> PerfData:
    recording = PerfData(row, *events)
    recording.comm("worker")
    recording.mmap("/bin/absent", 0x1000, 0x1000)
    for pc in PCS:
        recording.sample(pc, bytes(64))
    return recording


def _check(stacks: list[Stack]) -> None:
    found = [(s["comm"], s["pid"], s.addresses, s.column("module"), s["end"]) for s in stacks]
    assert found == [("worker", PID, [pc], ["/bin/absent"], "missing-binary") for pc in PCS]


@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
@pytest.mark.parametrize("source", ["file", "fifo", "stdin"])
def test_each_form_from_each_source(form: str, source: str, tmp_path: Path) -> None:
    data, path = getattr(_recording(), form)(), tmp_path / "perf.data"
    if source == "fifo":
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=[data], daemon=True).start()
    else:
        path.write_bytes(data)
    _check(script("-", stdin=data) if source == "stdin" else script(path))


@pytest.mark.parametrize("row", ["x86_64", "ppc32"])
@pytest.mark.parametrize("kind", [81, 83])
@pytest.mark.parametrize("piece", [5, 1001])
def test_compressed_records_straddle_their_pieces(row: str, kind: int, piece: int) -> None:
    recording = _recording(row)
    recording.compress(kind, piece)
    _check(recording.unwind())


@pytest.mark.parametrize("row", ROWS)
def test_each_byte_order_and_width_of_the_feature_bitmap(row: str) -> None:
    recording = _recording(row, Event("named/in=a feature/"))
    recording.build_ids["/bin/absent"] = b"\x12" * 16
    recording.features[31] = bytes(8)  # one that is unknown
    _check(stacks := recording.unwind())
    assert stacks[0]["event"] == "named/in=a feature/"
    assert stacks[0].column("build_id") == ["12" * 16]


@pytest.mark.parametrize("size", [64, 72, 80, 96, 112, 136, 256])
def test_attributes_of_any_size(size: int) -> None:
    recording = _recording("ppc64", Event(fields=perf.DWARF if size >= 96 else perf.BASIC))
    recording.attr_size = size
    for data in (recording.as_file(), recording.as_pipe()):
        assert [stack.addresses for stack in script("-", stdin=data)] == [[pc] for pc in PCS]


def test_a_recording_over_several_reads() -> None:
    recording = PerfData()
    for pc in range(1, 201):
        recording.sample(pc, bytes(30_000))
    assert [stack.addresses[0] for stack in recording.unwind()] == list(range(1, 201))


@pytest.mark.parametrize("row", ["x86_64", "ppc64"])
def test_events_with_different_fields(row: str) -> None:
    recording = PerfData(
        row,
        Event("cycles", perf.DWARF | perf.IDENTIFIER | perf.CPU, id=11),
        Event("faults", perf.IP | perf.TID | perf.TIME | perf.IDENTIFIER | perf.ADDR, 12, period=7),
    )
    for event in (1, 0, 1):
        recording.sample(0x10 + event, event=event, time=5, period=99)
    faults, cycles = ("faults", 7, None, [0x11]), ("cycles", 99, 3, [0x10])
    for data in (recording.as_file(), recording.as_pipe()):
        found = [(s["event"], s["period"], s["cpu"], s.addresses) for s in script("-", stdin=data)]
        assert found == [faults, cycles, faults]


def test_events_told_apart_by_a_plain_id() -> None:
    fields = perf.BASIC | perf.ADDR | perf.ID | perf.STREAM_ID | perf.CPU
    recording = _recording("x86_64", Event("a", fields, id=5), Event("b", fields, id=6))
    recording.sample(0x1000, event=1)
    *_, before, last = recording.unwind()
    assert (before["event"], last["event"], last.column("module")) == ("a", "b", ["/bin/absent"])


def test_the_fields_before_the_registers_are_stepped_over() -> None:
    program, group_with_times_ids_and_losses, with_index = demo_program(), 31, 1 << 17
    event = Event(
        fields=(1 << 17) - 1, read_format=group_with_times_ids_and_losses, branch_format=with_index
    )
    recording = PerfData.of(program, event)
    parts = {
        perf.READ: recording.pack("9Q", 2, *range(8)),
        perf.RAW: recording.pack("I12x", 12),
        perf.BRANCH_STACK: recording.pack("8Q", 2, *range(7)),
    }
    recording.sample(0, registers={"pc": program["main"]}, parts=parts)
    assert recording.unwind(*DEMO[1:])[0].functions == ["main"]


@pytest.mark.parametrize("read_format", [4, 7, 12, 20, 23, 31])
def test_running_totals_give_the_periods(read_format: int) -> None:
    """As perf_event.h lays out `struct read_format`."""
    recording = PerfData("ppc32", Event(fields=perf.DWARF | perf.READ, read_format=read_format))
    times, lost = [99] * (read_format & 3).bit_count(), [0] * (read_format >> 4)
    for total in 10, 30, 30, 31:
        words = [1, *times, total, 1, *lost] if read_format & 8 else [total, *times, 1, *lost]
        recording.sample(0x1000, parts={perf.READ: recording.pack(f"{len(words)}Q", *words)})
    assert [stack["period"] for stack in recording.unwind()] == [10, 20, 1]


def test_a_guest_is_not_taken_for_the_host(tmp_path: Path) -> None:
    recording, address, guest_kernel = _recording(), 0xFFFF_FFFF_8100_0010, 4
    body = recording.pack("iiQQQ", PID, PID, 0, 0x2000, 0) + perf.padded("[guest.kernel]")
    recording.record(1, body, guest_kernel)
    for mode in perf.KERNEL_MODE, guest_kernel:
        recording.sample(address, mode=mode, abi=0)
    recording.sample(0x1000)
    (tmp_path / "kallsyms").write_text("ffffffff81000000 T hosts\nffffffff81001000 T next\n")
    *_, host, guest, user = recording.unwind("--kallsyms", tmp_path / "kallsyms")
    assert (host.functions, guest.functions, guest.addresses) == (["hosts"], [None], [address])
    assert user.column("module") == ["/bin/absent"]


def test_payloads_that_follow_their_records_are_stepped_over() -> None:
    recording = _recording()
    tracing = recording.framed(66, recording.pack("I4x", 24)) + bytes(24)
    auxtrace = recording.framed(71, recording.pack("Q32x", 3 << 20)) + bytes(3 << 20)
    recording.records[3:3] = [tracing, auxtrace, recording.framed(200, bytes(16))]
    _check(script("-", stdin=recording.as_pipe()))


def test_a_pipe_that_names_no_machine_is_told_by_its_files() -> None:
    recording = PerfData.of(program := demo_program())
    recording.texts.clear()
    recording.sample(program["main"])
    assert script("-", *DEMO[1:], stdin=recording.as_pipe())[0].functions == ["main"]


def test_the_folder_of_several_threads_is_merged_by_time(tmp_path: Path) -> None:
    recording = _recording()
    records = recording.records
    for n in range(3):
        recording.records = records[2 + n :: 3]
        if n:
            recording.compress()
        (tmp_path / f"data.{n}").write_bytes(b"".join(recording.records))
    recording.records, recording.features[perf.DIRECTORY] = records[:2], recording.pack("Q", 1)
    (tmp_path / "data").write_bytes(recording.as_file())
    _check(script(tmp_path))


def _cut_short(data: bytes) -> list[int]:
    out, err = unspool("script", "-", stdin=data)
    pcs = [int(line.split()[0], 16) for line in out.splitlines() if "(/bin/absent)" in line]
    assert "warning: standard input is cut short" in err and f"its {len(pcs)} samples" in err
    return pcs


def test_a_perf_that_was_killed() -> None:
    data = _recording().as_file(killed=True)
    assert _cut_short(data) == PCS
    assert _cut_short(data[:-9]) == PCS[:-1]


@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_a_copy_that_was_cut_off(form: str) -> None:
    recording = _recording()
    data = getattr(recording, form)()
    assert _cut_short(data[: data.index(recording.records[12]) + 20]) == PCS[:10]


def test_a_damaged_sample_is_left_out_and_counted() -> None:
    recording = _recording()
    recording.records.insert(5, recording.framed(9, bytes(16)))
    _check(recording.unwind())
    assert "left out 1 damaged" in unspool("script", "-", stdin=recording.as_file()).err


@pytest.mark.parametrize("has_kernels_own", [True, False], ids=["perf's mask", "with no k0 or k1"])
@pytest.mark.parametrize(
    ("row", "machine"), [("mips16", "mips"), ("mipsel", "mips64"), ("mips", "")]
)
def test_a_32_bit_process_on_mips(
    row: str, machine: str, has_kernels_own: bool, tmp_path: Path
) -> None:
    """`uname` tells no byte order, and a 64-bit kernel runs both ABIs."""
    recording = PerfData.of(program := chain(row, tmp_path))
    recording.texts[perf.MACHINE] = machine
    if not has_kernels_own:
        del recording.registers[26], recording.registers[27]
    link = {"link": program.pointer("leaf_return")}
    recording.sample(program.pointer("bare"), frames(program, "middle", "root"), link)
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert (stack.functions, stack["end"]) == (["bare", "leaf", "middle", "root"], "outermost")
