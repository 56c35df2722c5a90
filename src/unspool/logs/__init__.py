"""Naming the addresses in a log, which `sources/log/` has parsed.

`places.py` and `faults.py` find the code that its lines speak of, and `naming.py` makes frames of
it. `annotate.py` puts those back into the log, and `stacks.py` joins them into stacks.
"""
