"""What a board boots: Debian's kernel, and a root with busybox, dropbear, xz and sqlite3."""

import fcntl
import hashlib
import lzma
import os
import re
import shutil
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.referee.recording.debian import Archive

_FOLDER = Path(__file__).resolve().parents[2] / "build/boards"
_PACKAGES = ("busybox", "dropbear-bin", "libgcc-s1", "sqlite3", "xz-utils")
_UNUSED = ("usr/share", "usr/lib/*/gconv")

READY = "The board is ready."

# The kernel hands `key=...` from its command line to init as a variable.
_INIT = f"""\
#!/bin/busybox sh
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
/bin/busybox --install -s
chmod 755 /
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
for module in /modules/*; do insmod $module; done
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
for home in /root /home/user; do
    mkdir -p $home/.ssh
    echo "$key" >$home/.ssh/authorized_keys
done
chown -R user:user /home/user
dropbear -R -E -s
echo "{READY}"
# Init must never end, and its `wait` reaps orphans.
while true; do sleep 86400 & wait; done
"""

_FILES = {
    "init": _INIT,
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n",
    "etc/group": "root:x:0:\nuser:x:1000:\n",
}
_EMPTY_FOLDERS = ("dev", "etc/dropbear", "modules", "proc", "run", "sys", "tmp", "var")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    release: str
    architecture: str  # Debian's name for it
    kernel: str  # the package that depends on the release's current kernel
    bus: str  # the module for the bus that the network card is on
    kernel_architecture: str | None = None  # if it is wider than the programs


@dataclass(frozen=True)
class Image:
    folder: Path

    @property
    def kernel(self) -> Path:
        return self.folder / "kernel"

    @property
    def initramfs(self) -> Path:
        return self.folder / "initramfs"

    @property
    def root(self) -> Path:
        return self.folder / "root"


def built(name: str, recipe: Recipe) -> Image:
    """Builds it unless that was done with this recipe and this version of this file."""
    image = Image(_FOLDER / name)
    stamp = image.folder / "stamp"
    wanted = hashlib.sha256(Path(__file__).read_bytes() + repr(recipe).encode()).hexdigest()
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with (_FOLDER / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=_FOLDER) as folder:
                scratch = Path(folder)
                new = Image(scratch / "new")
                _build(recipe, new, scratch)
                (new.folder / stamp.name).write_text(wanted)
                if image.folder.exists():
                    image.folder.rename(scratch / "old")
                new.folder.rename(image.folder)
    return image


def _build(recipe: Recipe, image: Image, scratch: Path) -> None:
    image.root.mkdir(parents=True)
    archive = Archive(scratch / "apt", recipe.release, recipe.architecture)
    archive.unpack([*_PACKAGES], image.root, with_dependencies=True)
    _furnish(image.root)

    linux = scratch / "linux"
    if recipe.kernel_architecture:
        archive = Archive(scratch / "kernel-apt", recipe.release, recipe.kernel_architecture)
    archive.unpack([f"?reverse-depends(?exact-name({recipe.kernel}))"], linux)
    (kernel,) = linux.glob("boot/vmlinu[xz]-*")
    image.kernel.write_bytes(_decompressed(kernel.read_bytes()))
    for position, module in enumerate(_modules(linux, [recipe.bus, "virtio_net"]).values()):
        (image.root / f"modules/{position:02}.ko").write_bytes(_unsigned(module))

    image.initramfs.write_bytes(_cpio(image.root))


def _furnish(root: Path) -> None:
    """Turns unpacked packages into a system, which also serves as a sysroot."""
    for pattern in _UNUSED:
        for folder in list(root.glob(pattern)):
            shutil.rmtree(folder)
    for name in _EMPTY_FOLDERS:
        (root / name).mkdir(parents=True, exist_ok=True)
    for name, text in _FILES.items():
        (root / name).write_text(text)
    (root / "init").chmod(0o755)
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        if (target := link.readlink()).is_absolute():  # it would lead out of a sysroot
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))
    for name in "bin", "lib", "sbin":
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")


def _decompressed(kernel: bytes) -> bytes:
    """ARM's zImage would take a third of the boot to unpack itself. Others are left as they are."""

    def word(offset: int) -> int:
        return int.from_bytes(kernel[offset : offset + 4], "little")

    if word(0x24) != 0x016F2818:  # the layout is in Linux's arch/arm/boot/compressed
        return kernel
    size_table = word(0x38)
    text_offset = word(size_table + 16)  # where in memory the kernel must be
    gap = text_offset - 0x10000  # from where qemu puts the file
    branch_over_gap = (0xEA000000 | (gap - 8) // 4).to_bytes(4, "little")
    packed = kernel[kernel.index(b"\xfd7zXZ\0\0\1") :]
    return branch_over_gap.ljust(gap, b"\0") + lzma.LZMADecompressor().decompress(packed)


def _unsigned(module: bytes) -> bytes:
    """Without its closing mark, the kernel does not spend time on the signature."""
    return module.removesuffix(b"~Module signature appended~\n")


def _modules(linux: Path, names: list[str]) -> dict[str, bytes]:
    """Each comes after those it depends on. One that has no file is built into the kernel."""
    files = {path.name.partition(".")[0]: path for path in linux.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in files and name not in ordered:
            module = files[name].read_bytes()
            if files[name].suffix == ".xz":
                module = lzma.decompress(module)
            for needed in re.search(rb"\0depends=([^\0]*)", module)[1].decode().split(","):
                add(needed)
            ordered[name] = module

    for name in names:
        add(name)
    return ordered


def _cpio(root: Path) -> bytes:
    """Root owns all, whoever builds it. It is not compressed, as an emulated CPU would undo that.

    /dev/console is in the kernel's own initramfs, which this one is laid over.
    """
    members = []
    for path in sorted(root.rglob("*")):
        if path.is_symlink():
            mode, content = stat.S_IFLNK | 0o777, os.fsencode(path.readlink())
        elif path.is_dir():
            mode, content = stat.S_IFDIR | 0o755, b""
        else:
            permissions = 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644
            mode, content = stat.S_IFREG | permissions, path.read_bytes()
        members.append(_cpio_member(str(path.relative_to(root)), mode, content))
    return b"".join([*members, _cpio_member("TRAILER!!!", 0, b"")])


def _cpio_member(name: str, mode: int, content: bytes) -> bytes:
    """In the "newc" format: see buffer-format.rst in Linux's documentation."""
    terminated = name.encode() + b"\0"
    layout = "ino mode uid gid nlink mtime filesize maj min rmaj rmin namesize chksum"
    fields = {"mode": mode, "nlink": 1, "filesize": len(content), "namesize": len(terminated)}
    header = b"070701" + b"".join(b"%08x" % fields.get(field, 0) for field in layout.split())
    return b"".join(part + bytes(-len(part) % 4) for part in (header + terminated, content))
