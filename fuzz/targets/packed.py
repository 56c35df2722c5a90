"""A sysroot as one file: a tar file, a package or a squashfs image."""

import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import zstandard

from tests.support.packing import ELF, ar, link, member, squashfs, tar
from unspool import limits
from unspool.modules.packed.formats import unpack

_FEWER_BYTES = limits.PACKED_BYTES._replace(most=1 << 26)  # or a bomb would count as a hang
_SPARSE = {"GNU.sparse.map": "0,4,9000,4", "GNU.sparse.size": "9004"}


def seeds(folder: Path) -> Iterator[bytes]:
    plain = tar(
        member("usr/lib/a.so"),
        link("lib", "/usr/lib"),
        link("lib/b.so", "usr/lib/a.so", tarfile.LNKTYPE),
        member("lib/" + "long" * 30),
        member("sparse", ELF[:8], pax_headers=_SPARSE),
    )
    yield from (plain, zstandard.compress(plain))
    yield ar({"debian-binary": b"2.0\n", "data.tar.xz": lzma.compress(plain, preset=0)})
    yield tar(member("./debian-binary", b"2.0\n"), member("./data.tar.gz", gzip.compress(plain)))
    if shutil.which("mksquashfs"):
        root = Path(tempfile.mkdtemp(dir=folder))
        (root / "bin").mkdir()
        (root / "bin/a").write_bytes(ELF * 130 + bytes(9000) + ELF)
        (root / "bin/b").hardlink_to(root / "bin/a")
        (root / "bin/c").write_bytes(ELF)
        (root / "sbin").symlink_to("/bin")
        for options in "-noI -noF", "-comp xz", "-comp zstd", "-comp lz4", "-comp gzip":
            yield squashfs(
                root, folder / "image", "-b", "4K", "-nopad", *options.split()
            ).read_bytes()


def run(data: bytes, folder: Path) -> None:
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        mock.patch.object(limits, "PACKED_BYTES", _FEWER_BYTES),
    ):
        root = Path(scratch).resolve() / "root"
        try:
            unpack(Path("input"), io.BytesIO(data), root)
        except OSError as error:
            assert "free space" in str(error)
            return
        assert list(root.parent.iterdir()) == [root]
        assert all(path.resolve(strict=True).is_relative_to(root) for path in root.rglob("*"))
