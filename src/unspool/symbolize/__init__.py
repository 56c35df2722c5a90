"""From an address to a function, a line and inline frames."""
