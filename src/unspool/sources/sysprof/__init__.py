"""Sysprof captures: as a recording, and as a stream to filter."""
