"""Builds programs, single-steps them under qemu-user and keeps the truth."""
