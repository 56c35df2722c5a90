"""Unwinding the threads of a stopped program, whichever source it came from."""
