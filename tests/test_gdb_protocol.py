"""What the remote protocol, in gdb's manual, allows a stub that gdbserver and QEMU do not do."""

import re
import socket
import struct
from collections.abc import Callable

import pytest

import unspool
from tests.support.stubs import HOST, packet, serving

_NAMES = [*(f"x{n}" for n in range(31)), "sp", "pc"]
_VALUES = {name: 0x1000 + 0x7D * n for n, name in enumerate(_NAMES)}
_DIGITS = [value.to_bytes(8, "little").hex().encode() for value in _VALUES.values()]
_DESCRIPTION = "".join(f"<reg bitsize='64' name='{name}'/>" for name in _NAMES).encode()
_REPLIES = {
    b"?": b"T0bthread:a;",
    b"qfThreadInfo": b"ma,b",
    b"qXfer:features:read:target.xml:0,7f0": b"l" + _DESCRIPTION,
    b"qXfer:auxv:read::0,7f0": b"l\6" + bytes(31),
    b"g": b"".join(_DIGITS),
}
Send = Callable[[bytes, int], bytes]  # what goes on the wire for a reply, at each try


def _threads(replies: dict[bytes, bytes], send: Send = lambda reply, _: packet(reply)) -> list:
    def talk(client: socket.socket) -> None:
        last, tries = b"", 0
        while data := client.recv(1 << 16):
            for request, nak in re.findall(rb"\$([^#]*)#..|(-)", data):
                again = nak or request == last
                last, tries = (last, tries + 1) if again else (request, 0)
                client.sendall(send((_REPLIES | replies).get(last, b""), tries))

    with serving(talk) as port:
        return list(unspool.connect(HOST, port))


@pytest.mark.parametrize(
    "send",
    [
        lambda reply, tries: packet(reply) if tries else b"-",
        lambda reply, tries: packet(reply) if tries else b"+$%s#zz" % reply,
        lambda reply, _: b"+%Unknown:1#00" + packet(reply)[1:],
        lambda reply, _: packet(b"O4A") + packet(reply)[1:],
        lambda reply, _: packet(reply.replace(b"0" * 12, b"0*(")),
    ],
    ids=["asks again", "is asked again", "notifies", "prints", "counts runs"],
)
def test_the_framing(send: Send) -> None:
    assert [thread.snapshot.registers for thread in _threads({}, send)] == [_VALUES] * 2


def test_registers_that_are_unavailable_or_beyond_the_packet() -> None:
    replies = {b"g": b"x" * 16 + b"".join(_DIGITS[1:30]), b"p1e": b"E01"}
    first, _ = _threads(replies | {b"p1f": _DIGITS[31], b"p20": _DIGITS[32].upper()})
    assert first.snapshot.registers == {n: v for n, v in _VALUES.items() if n not in ("x0", "x30")}


def test_a_thread_that_is_refused_does_not_get_anothers_stack() -> None:
    first, second = _threads({b"Hgb": b"E01"})
    assert (first.frames[0].address, second.tid, second.frames) == (_VALUES["pc"], 11, ())


def test_threads_in_capitals_with_escaped_names() -> None:
    listed = b"l<threads><thread name='a}\x03}\x04}\x0a}]>&lt;\"' id='B'/></threads>"
    threads = _threads({b"qfThreadInfo": b"mA,B", b"qXfer:threads:read::0,7f0": listed})
    assert [(thread.tid, thread.comm) for thread in threads] == [(10, None), (11, 'a#$*}><"')]


def test_memory_that_comes_in_parts() -> None:
    """The program's name is read from where AT_EXECFN points."""
    auxv = b"l" + b"".join(word.to_bytes(8, "little") for word in (31, 0x4000, 9, 0x2000))
    replies = {b"m4000,400": b"2f61", b"m4002,3fe": b"6200", b"m4004,3fc": b"E.no more"}
    first, _ = _threads(replies | {b"qXfer:auxv:read::0,7f0": auxv})
    assert first.frames[0].module == "/ab"


# As gdb's manual has them. Its features are not in the order of the `g` packet.
_MIPS_NUMBERS = {f"r{n}": n for n in range(32)} | {"lo": 33, "hi": 34, "pc": 37}
_MIPS_NUMBERS |= {"status": 32, "badvaddr": 35, "cause": 36}


def _mips_replies(order: str, word: int, size: int, count: int | None) -> dict[bytes, bytes]:
    """Registers have `size` bytes. A stub with no description has `count` of them."""
    listed = (
        f"<reg name='{name}' bitsize='{8 * size}' regnum='{number}'/>"
        for name, number in _MIPS_NUMBERS.items()
    )
    values = [0, *range(0x1004, 0x1000 + 4 * (count or 38), 4)]
    values[16] = -2
    auxv = b"".join(each.to_bytes(word, order) for each in (6, 4096, 17, 100, 0, 0))
    return {
        b"qXfer:features:read:target.xml:0,7f0": b"" if count else b"l" + "".join(listed).encode(),
        b"qXfer:auxv:read::0,7f0": b"l" + auxv,
        b"g": b"".join(value.to_bytes(size, order, signed=True) for value in values).hex().encode(),
    }


@pytest.mark.parametrize(
    ("arch", "order", "word", "size", "count"),
    [
        ("mips", "big", 4, 4, None),
        ("mipsel", "little", 4, 8, None),  # a 32-bit process under a 64-bit kernel
        ("mips64el", "little", 8, 8, None),
        ("mipsel", "little", 4, 4, 90),
        ("mips64", "big", 8, 8, 90),
    ],
)
def test_the_layouts_of_mips(arch: str, order: str, word: int, size: int, count: int) -> None:
    first, _ = _threads(_mips_replies(order, word, size, count))
    registers = first.snapshot.registers
    assert (first.snapshot.arch, registers["s0"]) == (arch, (1 << 8 * word) - 2)
    assert [registers[name] for name in ("sp", "ra", "pc")] == [
        0x1000 + 4 * n for n in (29, 31, 37)
    ]


def test_a_signal_gets_the_targets_own_number_and_siginfo() -> None:
    """gdb's SIGUSR1 is 30. MIPS has si_code before si_errno."""
    replies = _mips_replies("big", 4, 4, None)
    assert _threads(replies | {b"?": b"T1ethread:a;"})[0].signal == (16, "SIGUSR1", None)
    replies[b"qXfer:siginfo:read::0,7f0"] = b"l" + struct.pack(">4I", 10, 2, 0, 0x5008)
    assert _threads(replies | {b"?": b"T0athread:a;"})[0].signal == (10, "SIGBUS", 0x5008)
