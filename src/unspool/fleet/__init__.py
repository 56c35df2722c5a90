"""Many inputs at once: in this process, on every core, or on a cluster."""
