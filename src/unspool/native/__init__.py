"""What the compiled loops share: the one reader of untrusted bytes, and a hash table."""
