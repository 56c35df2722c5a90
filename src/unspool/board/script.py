"""What a board's shell is told: to say what machine it is on, and to start the agent.

The shell reads these on its standard input. Nothing that the user typed is ever in them.
"""

import re

from unspool.arch import ARCHES, Arch

# One word, which any login shell understands, and which survives being split again on the way.
COMMAND_LINE = "sh"

# Where busybox has an applet but no link to it, the shell's own program can be run under its name.
_ASK_FOR_MACHINE = """{
applet() (
    name=$1 PATH=$PATH:/bin:/usr/bin; shift
    if type $name >/dev/null; then $name "$@"; else exec -a $name /proc/self/exe "$@"; fi
)
echo; echo MARK "$(applet uname -m || cat /proc/sys/kernel/arch)"
(LC_ALL=C; IFS= read -r line </proc/self/exe; echo MARK "$line") || echo MARK
} </dev/null 2>/dev/null
"""

# The file has a name only while it is empty: it is written and run through descriptor 8. To run
# the empty file does nothing, unless its folder is noexec. The shell reads all of this before it
# runs any, so a connection that is lost on the way leaves nothing.
_START = """{
write_agent() {
PRINTFS
}
trap : HUP INT TERM
written=
for folder in "$TMPDIR" /tmp /dev/shm /run /var/tmp /data/local/tmp "$HOME" "$PWD" /dev; do
    file=$folder/.MARK
    [ -d "$folder" ] && (umask 077; set -C; : >"$file") || continue
    applet chmod 700 "$file" && "$file" && exec 8<"$file" && written=yes
    applet rm -f "$file"
    [ "$written" ] && write_agent >/proc/self/fd/8 && break
    written=
done </dev/null 2>/dev/null
[ "$written" ] && exec /proc/self/fd/8 serve
echo MARK
exit 1
}
"""

_PRINTF_BYTES = 2048
# A shell's variable cannot hold a NUL, so `read` gives the ELF header without them: its class, byte
# order and version; the OS and its ABI's version, if they are named; the file's type; the machine;
# the version again.
_ORDER = re.compile(rb"\x7fELF[\1\2]([\1\2])")
_MACHINE = re.compile(b"\x7fELF([\1\2]).\1[\1-\5]{0,2}?[\2\3](.)\1", re.S)


def asking_for_machine(mark: str) -> bytes:
    """It prints two lines that begin with `mark`: `uname -m`, and the shell's own first bytes."""
    return _ASK_FOR_MACHINE.replace("MARK", mark).encode()


def starting(program: bytes, mark: str) -> bytes:
    """It prints `mark` if there is nowhere to put the program.

    `cat` would take the rest of the input too, which is the agent's. So printf writes the bytes.
    """

    def escaped(match: re.Match[bytes]) -> bytes:
        return b"\\%03o" % match[0][0]

    pieces = (program[at : at + _PRINTF_BYTES] for at in range(0, len(program), _PRINTF_BYTES))
    printfs = (b"printf '%b'" % re.sub(rb"[^A-Za-z0-9]", escaped, piece) for piece in pieces)
    return _START.replace("MARK", mark).encode().replace(b"PRINTFS", b" &&\n".join(printfs))


def arch_of(machine: str, shell_start: bytes) -> Arch | None:
    """The kernel's, whose agent can read a process of either width. With no `machine`, the shell's.

    uname does not always tell the byte order, so that is the shell's.
    """
    if not (marked := _ORDER.match(shell_start)):
        return None
    order = "little" if marked[1] == b"\1" else "big"
    found = [arch for arch in ARCHES.values() if arch.order == order]
    if machine:
        found = [arch for arch in found if re.fullmatch(arch.platform.kernels, machine)]
    else:
        header = _MACHINE.match(shell_start)
        own = (4 * header[1][0], header[2][0]) if header else None
        found = [arch for arch in found if (arch.word, arch.elf_machine) == own]
    return max(found, key=lambda arch: arch.word, default=None)
