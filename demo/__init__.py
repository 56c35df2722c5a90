"""A small PowerPC program with a recording of it, to try unspool on."""
