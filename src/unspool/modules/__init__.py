"""What a process maps: finding each file, and what is known of it."""
