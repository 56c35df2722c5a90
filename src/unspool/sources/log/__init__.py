"""Logs with addresses in them: unspool.h's lines, glibc's, the sanitizers', and bare numbers."""
