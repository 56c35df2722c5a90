"""From a recording to what is written of it: each format, and the summary."""
