"""Turns recorded snapshots into the files that an unwinder reads."""
