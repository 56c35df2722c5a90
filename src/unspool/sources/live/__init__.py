"""Sampling this machine through perf_event_open, as a stream of perf's records."""
