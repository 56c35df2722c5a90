"""From an address to Rules, a module a method."""
