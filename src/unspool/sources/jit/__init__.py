"""Code that a JIT compiler generated: which function lay where, by process and time."""
