"""What a stopped program's memory tells beyond its native stacks."""
