"""Machine code: calls and PLT stubs."""
