"""A profile: samples that share their stacks, and sums over them."""
