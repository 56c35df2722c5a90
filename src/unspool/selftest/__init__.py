"""Proving a toolchain: a known chain of calls is built, run and unwound."""
