"""Real programs of other makers, beside perf and gdb. See docs/accuracy.md."""
