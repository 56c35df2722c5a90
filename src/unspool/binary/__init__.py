"""One ELF file: finding it, its segments, its symbols and its debug file."""
