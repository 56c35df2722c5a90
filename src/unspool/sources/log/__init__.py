"""Logs with addresses in them: from unspool.h, the kernel, glibc, Android and the sanitizers.

`entries.py` reads a log, and `printed.py`, `kernel.py`, `reported.py` and `foreign.py` parse its
lines.
"""
