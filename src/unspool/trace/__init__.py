"""Exact call graphs: a program runs under qemu-user, and every block that it runs is followed."""
