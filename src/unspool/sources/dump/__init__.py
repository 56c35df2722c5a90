"""Files that hold a stopped program: ELF cores and minidumps."""
