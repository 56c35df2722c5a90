"""Real kernels under qemu-system, reached by ssh.

To use one by hand: python -m tests.support.board armhf
"""

import argparse
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .board_images import READY, Image, Recipe, built
from .tools import output, require

_BOOT_SECONDS = 180
_COMMAND_SECONDS = 180

# A panic ends qemu. The others save time.
_KERNEL_OPTIONS = "panic=-1 quiet cryptomgr.notests mitigations=off rodata=off"


@dataclass(frozen=True, kw_only=True)
class Model:
    row: str  # of Debian's programs
    recipe: Recipe
    qemu: str
    machine: str  # qemu's options
    card: str = "virtio-net-device"
    console: str
    cpus: int = 2

    @property
    def programs(self) -> list[str]:
        """What this machine needs to boot it."""
        return [self.qemu, "apt-get", "setpriv", "ssh", "ssh-keygen"]


_MALTA64 = Model(
    row="mips64el",
    recipe=Recipe(
        release="bookworm",
        architecture="mips64el",
        kernel="linux-image-5kc-malta",
        bus="virtio_pci",
    ),
    qemu="qemu-system-mips64el",
    machine="-machine malta -cpu MIPS64R2-generic",
    card="virtio-net-pci,romfile=",
    console="ttyS0",
    cpus=1,
)

BOARDS = {
    "armhf": Model(
        row="thumb",
        recipe=Recipe(
            release="bookworm", architecture="armhf", kernel="linux-image-armmp", bus="virtio_mmio"
        ),
        qemu="qemu-system-arm",
        machine="-machine virt,highmem=off -cpu cortex-a15",
        console="ttyAMA0",
    ),
    "arm64": Model(
        row="aarch64",
        recipe=Recipe(
            release="bookworm",
            architecture="arm64",
            kernel="linux-image-cloud-arm64",
            bus="virtio_mmio",
        ),
        qemu="qemu-system-aarch64",
        machine="-machine virt -cpu cortex-a53",
        console="ttyAMA0",
    ),
    "riscv64": Model(
        row="riscv64",
        recipe=Recipe(
            release="trixie",
            architecture="riscv64",
            kernel="linux-image-riscv64",
            bus="virtio_mmio",
        ),
        qemu="qemu-system-riscv64",
        machine="-machine virt",
        console="ttyS0",
    ),
    "ppc64le": Model(
        row="ppc64le",
        recipe=Recipe(
            release="bookworm",
            architecture="ppc64el",
            kernel="linux-image-powerpc64le",
            bus="virtio_pci",
        ),
        qemu="qemu-system-ppc64",
        machine="-machine pseries,x-vof=on -cpu power9",
        card="virtio-net-pci,romfile=",
        console="hvc0",
    ),
    # Debian 12 has no big-endian MIPS.
    "mipsel": Model(
        row="mipsel",
        recipe=Recipe(
            release="bookworm",
            architecture="mipsel",
            kernel="linux-image-4kc-malta",
            bus="virtio_pci",
        ),
        qemu="qemu-system-mipsel",
        machine="-machine malta -cpu 24Kf",
        card="virtio-net-pci,romfile=",
        console="ttyS0",
        cpus=1,
    ),
    "mips64el": _MALTA64,
    "mipsel-on-mips64el": replace(
        _MALTA64,
        row="mipsel",
        recipe=replace(_MALTA64.recipe, architecture="mipsel", kernel_architecture="mips64el"),
    ),
}


@dataclass(frozen=True, kw_only=True)
class Board:
    row: str
    agent_row: str  # the kernel's
    sysroot: Path
    bin: Path  # with this first on the PATH, ssh knows root@board and user@board

    def run(
        self, command: str, stdin: bytes = b"", *, user: str = "root"
    ) -> subprocess.CompletedProcess[bytes]:
        ssh = [self.bin / "ssh", f"{user}@board", command]
        return subprocess.run(ssh, input=stdin, capture_output=True, timeout=_COMMAND_SECONDS)

    def put(self, local: Path, remote: str) -> None:
        """The copy has the same permissions."""
        path, mode = shlex.quote(remote), local.stat().st_mode & 0o777
        self._output(f"cat >{path} && chmod {mode:o} {path}", local.read_bytes())

    def get(self, remote: str) -> bytes:
        return self._output(f"cat {shlex.quote(remote)}")

    def _output(self, command: str, stdin: bytes = b"") -> bytes:
        done = self.run(command, stdin)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout


@contextmanager
def booted(name: str, folder: Path) -> Iterator[Board]:
    """`folder` gets the key, ssh's configuration and console.log."""
    model = BOARDS[name]
    require(*model.programs)
    image = built(name, model.recipe)
    folder = folder.resolve()
    agent_row = model.recipe.kernel_architecture or model.row
    board = Board(row=model.row, agent_row=agent_row, sysroot=image.root, bin=folder / "bin")
    board.bin.mkdir(parents=True, exist_ok=True)
    key = folder / "key"
    public_key = _new_key(key)
    port = _free_port()
    _write_ssh(board.bin / "ssh", folder / "ssh_config", key, port)
    console = folder / "console.log"
    with console.open("wb") as log:
        qemu = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *_qemu_command(model, image, public_key, port)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        _wait_until_ready(qemu, console)
        board._output("true")
        yield board
    except Exception as error:
        tail = console.read_text(errors="replace").splitlines()[-40:]
        error.add_note("\n".join([f"The console of {name} ends with:", *tail]))
        raise
    finally:
        qemu.kill()
        qemu.wait()


def _new_key(key: Path) -> str:
    key.unlink(missing_ok=True)
    output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", key)
    return key.with_suffix(".pub").read_text().strip()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        _host, port = server.getsockname()
        return port


def _write_ssh(wrapper: Path, config: Path, key: Path, port: int) -> None:
    """The board makes a new host key at each boot, so there is none to check it against."""
    config.write_text(f"""\
Host board
    HostName 127.0.0.1
    Port {port}
    StrictHostKeyChecking no
Host *
    IdentityFile "{key}"
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile /dev/null
    GlobalKnownHostsFile /dev/null
    KexAlgorithms curve25519-sha256
    HostKeyAlgorithms ssh-ed25519
    Ciphers chacha20-poly1305@openssh.com
    BatchMode yes
    LogLevel ERROR
""")
    ssh = shlex.join([shutil.which("ssh"), "-F", str(config)])
    wrapper.write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
    wrapper.chmod(0o755)


def _qemu_command(model: Model, image: Image, public_key: str, port: int) -> list[str]:
    for_kernel = f'console={model.console} {_KERNEL_OPTIONS} key="{public_key}"'
    return [
        model.qemu,
        *model.machine.split(),
        *("-smp", str(model.cpus), "-m", "768", "-nodefaults", "-no-reboot"),
        *("-display", "none", "-serial", "stdio"),
        *("-kernel", str(image.kernel), "-initrd", str(image.initramfs), "-append", for_kernel),
        *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
        *("-device", f"{model.card},netdev=net"),
    ]


def _wait_until_ready(qemu: subprocess.Popen, console: Path) -> None:
    """Not by trying ssh: qemu accepts a connection at once, and is slow to retry it inside."""
    deadline = time.monotonic() + _BOOT_SECONDS
    while READY.encode() not in console.read_bytes():
        assert qemu.poll() is None, "qemu ended before the board was ready"
        assert time.monotonic() < deadline, f"the board was not ready in {_BOOT_SECONDS} s"
        time.sleep(0.05)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tests.support.board",
        description="Boots a board, and prints the folder of an ssh that knows root@board.",
    )
    parser.add_argument("name", choices=BOARDS)
    name = parser.parse_args().name
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="board-") as folder,
        booted(name, Path(folder)) as board,
    ):
        print(board.bin, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
