"""Fuzzing and damage testing. See docs/limits.md."""
