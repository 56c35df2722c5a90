"""The call chains that the kernel makes, and the names of its functions."""

from pathlib import Path

import pytest

from tests.support import Event, PerfData, unspool
from tests.support import perfdata as perf
from tests.support.chain import chain, frames

TEXT, MODULE = 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_C000_0000
_CHAINS = Event(fields=perf.BASIC | perf.CALLCHAIN)
_USER = [0x1010, 0x1020, 0x1030]


def _with_chains() -> PerfData:
    recording = PerfData("x86_64", _CHAINS)
    recording.mmap("//anon", 0x1000, 0x1000)
    return recording


def _in_kernel(recording: PerfData, *chain: int) -> None:
    recording.sample(chain[0], chain=[perf.IN_KERNEL, *chain], mode=perf.KERNEL_MODE, abi=0)


def test_a_chain_through_the_kernel_into_the_program() -> None:
    recording = _with_chains()
    _in_kernel(recording, TEXT + 8, TEXT + 16, perf.IN_USER, *_USER)
    (stack,) = recording.unwind()
    assert (stack.addresses, stack["end"]) == ([TEXT + 8, TEXT + 16, *_USER], "callchain")
    assert stack.column("kind") == ["kernel"] * 2 + ["call"] * 3
    assert stack.column("method") == ["context", "callchain", "context", "callchain", "callchain"]


def test_deferred_chains_are_joined_by_their_cookie() -> None:
    recording = _with_chains()
    for n, cookie in enumerate((77, 77, 88)):
        _in_kernel(recording, TEXT + n, perf.DEFERRED, cookie)
    for _ in range(3):
        recording.round()
    recording.record(22, recording.pack("5Q", 77, 3, *_USER))
    found = [stack.addresses for stack in recording.unwind()]
    assert found == [[TEXT, *_USER], [TEXT + 1, *_USER], [TEXT + 2]]


def test_the_kernels_chain_comes_before_the_unwound_stack(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording, kernel = PerfData.of(program), [perf.IN_KERNEL, TEXT, TEXT + 8]
    user = frames(program, "middle", "root"), {"pc": program["leaf_return"]}
    recording.sample(TEXT, *user, chain=kernel, mode=perf.KERNEL_MODE)
    _in_kernel(recording, TEXT, TEXT + 8)  # a kernel thread has no user registers
    process, thread = recording.unwind("--sysroot", program.sysroot)
    assert process.functions == [None, None, "leaf", "middle", "root"]
    assert (thread.addresses, thread["end"]) == ([TEXT, TEXT + 8], "callchain")


def _sampled_kernel() -> PerfData:
    recording = _with_chains()
    recording.mmap("[kernel.kallsyms]_text", TEXT, 0x10000, TEXT, pid=-1, old=True)
    recording.mmap("/lib/modules/disk.ko", MODULE, 0x1000, pid=-1, old=True)
    _in_kernel(recording, TEXT + 0x200, TEXT + 0x200, MODULE + 8, TEXT + 0x310, TEXT + 0x900)
    return recording


@pytest.mark.parametrize("moved", [0, 0x1E0_0000, -0x20_0000])
def test_names_come_from_kallsyms_of_any_boot(moved: int, tmp_path: Path) -> None:
    image = {0: "T _text", 0x100: "t caller", 0x200: "T schedule", 0x300: "t wake.isra.0"}
    image |= {0x308: "d data", 0x800: "T _etext"}
    lines = [f"{TEXT + moved + offset:x} {symbol}\n" for offset, symbol in image.items()]
    (tmp_path / "kallsyms").write_text(f"{''.join(lines)}{MODULE:x} t disk_read\t[disk]\n")
    (stack,) = _sampled_kernel().unwind("--kallsyms", tmp_path / "kallsyms")
    assert stack.functions == ["schedule", "caller", "disk_read", "wake", None]
    assert stack.column("function_offset") == [0, 0x100, 8, 0x10, None]
    assert stack.column("module")[1:3] == ["[kernel.kallsyms]", "/lib/modules/disk.ko"]


def test_another_machines_kernel_is_not_named_from_this_one() -> None:
    recording = _sampled_kernel()
    assert recording.unwind()[0].functions == [None] * 5
    assert "--kallsyms" in unspool("report", "-", stdin=recording.as_file()).err


def test_kallsyms_that_was_read_without_privilege(tmp_path: Path) -> None:
    (path := tmp_path / "kallsyms").write_text("0000000000000000 T schedule\n")
    out, err = unspool("script", "-", "--kallsyms", path, stdin=_sampled_kernel().as_file())
    assert "schedule" not in out and "as root" in err


def test_kallsyms_with_addresses_in_capitals(tmp_path: Path) -> None:
    (tmp_path / "kallsyms").write_text(f"{TEXT:X} T _text\n{TEXT + 0x1A0:X} T schedule\n")
    (stack,) = _sampled_kernel().unwind("--kallsyms", tmp_path / "kallsyms")
    assert stack.functions[0] == "schedule"


def test_the_dot_of_a_big_endian_powerpc_kernel_is_no_part_of_a_name(tmp_path: Path) -> None:
    (tmp_path / "kallsyms").write_text(f"{TEXT:x} T _text\n{TEXT + 0x1A0:x} T .schedule\n")
    (stack,) = _sampled_kernel().unwind("--kallsyms", tmp_path / "kallsyms")
    assert stack.functions[0] == "schedule"


def test_a_cold_part_of_a_kernel_function(tmp_path: Path) -> None:
    (tmp_path / "kallsyms").write_text("ffffffff81000000 t schedule.cold\n")
    recording = PerfData()
    recording.sample(0xFFFF_FFFF_8100_0011, mode=perf.KERNEL_MODE, abi=0)
    out = unspool("script", recording.write(tmp_path), "--kallsyms", tmp_path / "kallsyms").out
    assert "schedule.cold+0x11" in out
