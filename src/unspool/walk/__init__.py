"""From registers, memory and mappings to a list of addresses."""
