"""Runs an unwinder on the inputs and compares its answers with the truth."""
