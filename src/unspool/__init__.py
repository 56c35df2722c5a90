"""A stack unwinder and call-graph profiler for Linux ELF programs on many architectures."""

__version__ = "0.1.0"

__all__ = ["__version__"]
