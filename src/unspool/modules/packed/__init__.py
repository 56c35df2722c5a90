"""Sysroots and debug directories that come as one file: a tar file, a package or an image.

`store` finds or makes the unpacked copy, and `formats` picks the reader. A reader hands each member
to a `Tree`, which alone writes to the disk.
"""

from unspool.modules.packed.store import as_folder

__all__ = ["as_folder"]
