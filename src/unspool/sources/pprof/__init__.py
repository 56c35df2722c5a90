"""pprof profiles, ours or another tool's, as summed profiles."""
