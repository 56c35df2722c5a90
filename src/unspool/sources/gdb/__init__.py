"""A target behind gdbserver or QEMU's stub."""
