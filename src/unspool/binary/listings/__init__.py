"""Linker maps and the output of nm: what they list, and that as a symbol table."""
