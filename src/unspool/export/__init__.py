"""Writes what is known of a binary for other tools: as DWARF in ELF, or for Breakpad."""
