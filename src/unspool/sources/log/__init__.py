"""Logs with addresses in them: unspool.h's lines, glibc's, and bare numbers."""
