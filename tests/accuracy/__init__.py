"""What the accuracy gate scores, and the misses that it knows. See docs/referee.md."""
